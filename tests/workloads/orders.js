// Makes short-lived objects in two functions, large arrays in a third and buffers in a fourth,
// then prints V8's own account of it. Usage: node orders.js ROUNDS
const fs = require('fs');
const v8 = require('v8');

const recent = new Array(64);

function buildOrder(id) {
  const lines = [];
  for (let line = 0; line < 12; line++) lines.push({ id, line, price: id + line, next: null });
  recent[id & 63] = lines;
}

function buildReceipt(id) {
  recent[id & 63] = { id, total: id + 1, paid: true, lines: [id, id, id] };
}

function buildIndex(id) {
  if (id % 2000 === 0) recent[id & 63] = new Array(40000);
}

function readUpload(id) {
  if (id % 5000 === 0) recent[id & 63] = Buffer.alloc(50000);
}

const handlers = [buildOrder, buildReceipt, buildIndex, readUpload];

function serve(rounds) {
  let checksum = 0;
  for (let id = 0; id < rounds; id++) {
    for (let index = 0; index < handlers.length; index++) handlers[index](id);
    for (let step = 0; step < 300; step++) checksum = (checksum * 31 + step + id) | 0;
  }
  return checksum;
}

const profiler = new v8.GCProfiler();
profiler.start();
const began = process.hrtime.bigint();
const checksum = serve(Number(process.argv[2]));
const elapsed_s = Number(process.hrtime.bigint() - began) / 1e9;
globalThis.gc?.();

// What is in use now, and all that collections have freed.
let heap_bytes_allocated = v8.getHeapStatistics().used_heap_size;
const { statistics } = profiler.stop();
for (const { beforeGC, afterGC } of statistics) {
  heap_bytes_allocated += beforeGC.heapStatistics.usedHeapSize - afterGC.heapStatistics.usedHeapSize;
}
fs.rmSync(`/tmp/perf-${process.pid}.map`, { force: true });
const collections = statistics.length;
console.log(JSON.stringify({ checksum, elapsed_s, collections, heap_bytes_allocated }));
