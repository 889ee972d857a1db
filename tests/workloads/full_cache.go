// Keeps about 70 MiB alive and serves at a modest pace, until it is killed.
package main

import (
	"fmt"
	"hash/crc32"
	"time"
)

type entry struct {
	older *entry
	key   *[40]byte
}

var cache [1024]*entry
var reply []byte

//go:noinline
func answer() {
	reply = make([]byte, 8192)
	reply[0] = byte(crc32.ChecksumIEEE(reply))
}

func main() {
	for i := 0; i < 1_150_000; i++ {
		cache[i%len(cache)] = &entry{cache[i%len(cache)], new([40]byte)}
	}
	fmt.Println("ready")
	for range time.Tick(time.Millisecond) {
		for i := 0; i < 4; i++ {
			answer()
		}
	}
}
