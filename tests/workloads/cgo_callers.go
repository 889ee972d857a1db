// Two goroutines take turns to allocate in C, each a known number of times.
package main

/*
#include <stdlib.h>

__attribute__((noinline)) long decode_image(long size) {
	char *volatile pixels = malloc(size);
	free(pixels);
	return size;
}
*/
import "C"

import (
	"fmt"
	"strings"
	"sync"
	"unsafe"
)

const rounds = 300

//go:noinline
func makeThumbnail() {
	C.decode_image(70000)
}

//go:noinline
func passName(name string) {
	text := C.CString(name)
	C.free(unsafe.Pointer(text))
}

func main() {
	var group sync.WaitGroup
	name := strings.Repeat("n", 4999)
	for _, task := range []func(){makeThumbnail, func() { passName(name) }} {
		group.Add(1)
		go func(task func()) {
			defer group.Done()
			for round := 0; round < rounds; round++ {
				task()
			}
		}(task)
	}
	group.Wait()
	fmt.Printf("{\"rounds\": %d}\n", rounds)
}
