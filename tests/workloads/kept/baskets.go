// A shop whose fillBasket keeps a little, while listOffers makes far more garbage of the same kinds.
//
// The argument is a mode of tests/versions/kept.rs. Each line of output has the bytes kept so far.
package main

import (
	"fmt"
	"os"
	"time"
	"unsafe"
)

const kept, offered, pictureBytes = 60, 1200, 64 << 10

type item struct {
	next   *item
	prices [7]int64
}

var (
	mode     = os.Args[1]
	baskets  []*item
	pictures [][]byte
	offers   *item
	preview  []byte
	serial   int64
)

func price() int64 {
	if mode != "twins" {
		serial++
	}
	return serial
}

//go:noinline
func fillBasket() (basket *item) {
	for i := 0; i < kept; i++ {
		basket = &item{basket, [7]int64{price()}} // the keeper
	}
	return basket
}

//go:noinline
func listOffers() {
	offers = nil
	for i := 0; i < offered; i++ {
		offers = &item{offers, [7]int64{price()}}
	}
}

//go:noinline
func keepPicture() {
	pictures = append(pictures, make([]byte, pictureBytes))
}

//go:noinline
func showPreview() {
	preview = make([]byte, pictureBytes)
}

func main() {
	most := map[string]int{"steady": 50, "cache": 2000, "large": 50}[mode]
	fmt.Println("ready")
	for {
		for i := 0; i < 50; i++ {
			baskets = append(baskets, fillBasket())
			if most > 0 && len(baskets) > most {
				baskets[0], baskets = nil, baskets[1:]
			}
			listOffers()
			if mode == "large" && i%25 == 0 {
				keepPicture()
			} else if mode == "large" && i%5 == 0 {
				showPreview()
			}
			time.Sleep(time.Millisecond)
		}
		bytes := len(baskets)*kept*int(unsafe.Sizeof(item{})) + len(pictures)*pictureBytes
		fmt.Printf("{\"kept\": %d, \"full\": %t}\n", bytes, len(baskets) == most)
	}
}
