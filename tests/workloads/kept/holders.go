// Keeps objects in a map, a linked list, a literal and blocked goroutines, amid garbage.
//
// The input "count" prints what the runtime itself counts, "litter" leaves uncollected garbage, and
// "churn" goes on making sessions and garbage for good.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
)

type session struct {
	cart  []string
	notes [184]byte
}

type event struct {
	before *event
	detail [104]byte
}

type store struct {
	name   string
	prices [][]byte
}

var (
	sessions = map[int]*session{}
	latest   *event
	catalog  = &store{name: "catalog"}
	page     string
	dropped  *session
)

func newSession() *session {
	made := &session{}
	for number := 0; number < 5; number++ {
		made.cart = append(made.cart, fmt.Sprintf("secret-sku-%020d", number))
	}
	return made
}

func remember() {
	sessions[len(sessions)] = newSession()
	latest = &event{before: latest}
}

func render() {
	var rows []string
	for row := 0; row < 200; row++ {
		rows = append(rows, strings.Repeat("<li>", row))
	}
	page = strings.Join(rows, "")
}

//go:noinline
func await(buffer []byte, never chan int) {
	buffer[<-never] = 1
}

func main() {
	for number := 0; number < 2000; number++ {
		catalog.prices = append(catalog.prices, make([]byte, 1024))
	}
	never := make(chan int)
	for number := 0; number < 100; number++ {
		go await(make([]byte, 10240), never)
	}
	for left, _ := strconv.Atoi(os.Args[1]); left > 0; left-- {
		remember()
	}
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		var stats runtime.MemStats
		switch input.Text() {
		case "count":
			runtime.GC()
		case "litter":
			debug.SetGCPercent(-1)
			for number := 0; number < 50000; number++ {
				dropped = newSession()
			}
		}
		runtime.ReadMemStats(&stats)
		fmt.Printf("{\"sessions\": %d, \"bytes\": %d}\n", len(sessions), stats.HeapAlloc)
		for input.Text() == "churn" {
			remember()
			render()
		}
	}
}
