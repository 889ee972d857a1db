// stuck_readers [closing]: each push starts a goroutine that waits for its channel to be closed.
package main

import (
	"fmt"
	"os"
	"time"
)

func readResults(results <-chan int) {
	for range results {
	}
}

//go:noinline
func push(message int, closes bool) {
	results := make(chan int)
	go readResults(results)
	results <- message
	if closes {
		close(results)
	}
}

func main() {
	fmt.Println("ready")
	for message := 0; ; message++ {
		push(message, len(os.Args) > 1)
		if message%4 == 0 {
			time.Sleep(2 * time.Millisecond)
		}
	}
}
