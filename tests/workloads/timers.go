// timers [reusing]: waits for each job with a timeout, and makes a new timer every time.
package main

import (
	"fmt"
	"os"
	"time"
)

const patience = 5 * time.Minute

func consume(jobs <-chan int) {
	for {
		select {
		case <-jobs:
		case <-time.After(patience):
			return
		}
	}
}

func consumeWithOneTimer(jobs <-chan int) {
	timer := time.NewTimer(patience)
	for {
		select {
		case <-jobs:
			timer.Reset(patience)
		case <-timer.C:
			return
		}
	}
}

func main() {
	jobs := make(chan int, 128)
	if len(os.Args) > 1 {
		go consumeWithOneTimer(jobs)
	} else {
		go consume(jobs)
	}
	fmt.Println("ready")
	for job := 0; ; job++ {
		jobs <- job
	}
}
