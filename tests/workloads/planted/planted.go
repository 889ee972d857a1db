// A workload of the matrix. tests/versions/cell.rs says what it reads and prints.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"
)

// Small enough for the allocation functions that recent compilers specialise by size.
type order struct {
	next   *order
	prices [7]int64
}

var (
	lastOrder   *order
	lastReceipt *[2]int64
	catalog     = make([]byte, 32<<20)
	checksum    int64
)

// It is inlined, so only the table of inlined calls has its name.
func buildOrder() {
	lastOrder = &order{} // the culprit
}

//go:noinline
func buildReceipt() {
	lastReceipt = new([2]int64)
}

func serve() {
	for request := 0; request < 100; request++ {
		buildOrder()
		if request%2 == 0 {
			buildReceipt()
		}
		for step := int64(0); step < 400; step++ {
			checksum = (checksum ^ step) * 31
		}
	}
}

// A cycle may still be under way when the work ends.
func statsOnceIdle() (stats runtime.MemStats) {
	for before := ^uint32(0); stats.NumGC != before; runtime.ReadMemStats(&stats) {
		before = stats.NumGC
		time.Sleep(200 * time.Millisecond)
	}
	return stats
}

func work(seconds float64) string {
	var before runtime.MemStats
	runtime.ReadMemStats(&before)
	steps := 0
	for began := time.Now(); time.Since(began).Seconds() < seconds; steps++ {
		serve()
	}
	after := statsOnceIdle()
	return fmt.Sprintf(`{"steps": %d, "bytes": %d, "collections": %d, "heap_bytes": %d}`, steps,
		after.TotalAlloc-before.TotalAlloc, after.NumGC-before.NumGC, after.HeapSys-after.HeapReleased)
}

func main() {
	work(0.3)
	fmt.Println("ready", len(catalog))
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		seconds, _ := strconv.ParseFloat(input.Text(), 64)
		fmt.Println(work(seconds))
	}
}
