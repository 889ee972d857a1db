//! A Rust program with jemalloc linked in, and called as the tikv-jemallocator crate calls it.
//!
//!   rows ROUNDS

use std::{
    alloc::{GlobalAlloc, Layout},
    hint::black_box,
};

unsafe extern "C" {
    fn mallocx(bytes: usize, flags: i32) -> *mut u8;
    fn rallocx(block: *mut u8, bytes: usize, flags: i32) -> *mut u8;
    fn sdallocx(block: *mut u8, bytes: usize, flags: i32);
}

struct Jemalloc;

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

// SAFETY: the flags ask jemalloc for the layout's alignment.
unsafe impl GlobalAlloc for Jemalloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { mallocx(layout.size(), layout.align().ilog2() as i32) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        unsafe { rallocx(block, bytes, layout.align().ilog2() as i32) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { sdallocx(block, layout.size(), layout.align().ilog2() as i32) }
    }
}

#[inline(never)]
fn build_row() {
    let mut row = Vec::<u8>::with_capacity(100);
    black_box(&mut row).reserve_exact(400);
}

#[inline(never)]
fn remember_key() {
    black_box(Box::leak(Box::new([0u8; 32])));
}

fn main() {
    let rounds: u64 = std::env::args().nth(1).map_or(1000, |text| text.parse().unwrap());
    for _ in 0..rounds {
        build_row();
        remember_key();
    }
    let site = |calls, bytes| format!(r#"{{"calls":{},"bytes":{}}}"#, calls * rounds, bytes * rounds);
    let (row, key) = (site(2, 500), site(1, 32));
    println!(r#"{{"sites":{{"rows::build_row":{row},"rows::remember_key":{key}}}}}"#);
}
