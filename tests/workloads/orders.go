// A Go service with three allocation sites, of which parseOrder takes the most bytes.
//
//	orders ROUNDS [WORK]
//
// WORK adds that many steps of arithmetic to a round. Each batch of rounds runs on a new goroutine,
// whose stack has to grow. The account is the runtime's own.
package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"
)

const batch = 1000

type order struct {
	fields [31]int64
	next   *order
}

var (
	lastOrder *order
	lastLine  []byte
	lastPage  []byte
	checksum  uint64
	// The live heap, which sets how often collections come.
	cache []byte
)

// Small enough to be inlined.
func parseOrder(id int) {
	lastOrder = &order{fields: [31]int64{int64(id) + 1}}
}

//go:noinline
func formatLine(bytes int) {
	lastLine = make([]byte, bytes)
}

//go:noinline
func renderPage(bytes int) {
	lastPage = make([]byte, bytes)
}

//go:noinline
func serve(work int) {
	for round := 0; round < batch; round++ {
		parseOrder(round)
		formatLine(96)
		for step := 0; step < work; step++ {
			checksum = checksum*6364136223846793005 + uint64(lastOrder.fields[0])
		}
	}
	renderPage(64 << 10)
}

//go:noinline
func descend(depth int) byte {
	var frame [200]byte
	frame[depth] = 1
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + frame[depth/2]
}

func handle(depth, work int, done chan byte) {
	result := descend(depth)
	serve(work)
	done <- result
}

func argument(index int) (value int) {
	if index < len(os.Args) {
		value, _ = strconv.Atoi(os.Args[index])
	}
	return
}

func main() {
	batches, work := argument(1)/batch, argument(2)
	start, done := time.Now(), make(chan byte)
	cache = make([]byte, 16<<20)
	var stats runtime.MemStats
	for i := 0; i < batches; i++ {
		go handle(i%40, work, done)
		<-done
		if i%500 == 0 {
			// It stops the world too, and is no collection.
			runtime.ReadMemStats(&stats)
		}
	}
	runtime.GC()
	runtime.ReadMemStats(&stats)
	fmt.Printf(`{"elapsed_s":%.4f,"checksum":"%x","collections":%d,"pause_ns":%d,"heap_bytes_allocated":%d,`,
		time.Since(start).Seconds(), checksum, stats.NumGC, stats.PauseTotalNs, stats.TotalAlloc)
	site := func(name string, calls, size int) string {
		return fmt.Sprintf(`"main.%s":{"calls":%d,"bytes":%d}`, name, calls, calls*size)
	}
	fmt.Printf(`"sites":{%s,%s,%s}}`+"\n", site("parseOrder", batches*batch, 256),
		site("formatLine", batches*batch, 96), site("renderPage", batches, 64<<10))
}
