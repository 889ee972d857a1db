// A workload of the matrix. tests/versions/cell.rs says what it reads and prints.
// With the argument `worker`, a worker thread does it all.
const fs = require('fs');
const v8 = require('v8');
const vm = require('vm');
const { Worker, isMainThread } = require('worker_threads');

const recent = new Array(64);
let checksum = 0;

function buildOrder(id) {
  const slot = id & 63;
  recent[slot] = [id, id, id, id, id, id, id, id, id, id, id, id, id, id, id, id]; // the culprit
}

function buildReceipt(id) {
  recent[id & 63] = { id };
}

function serve() {
  for (let id = 0; id < 100; id++) {
    buildOrder(id);
    buildReceipt(id);
    for (let step = 0; step < 200; step++) checksum = (Math.imul(checksum, 31) + step) | 0;
  }
}

// V8 can't inline a call through this, so `serve` stays in its best tier whatever its caller's is.
const serveApart = new Proxy(serve, {});

function startProfiler() {
  const profiler = new v8.GCProfiler();
  profiler.start();
  return profiler;
}

// Reading a profile allocates. So a second one covers that, and both end with an empty young
// generation: then no collection falls between them or after them.
function work(seconds, collect) {
  const first = startProfiler();
  let bytes = -v8.getHeapStatistics().used_heap_size;
  let steps = 0;
  for (const end = Date.now() + seconds * 1000; Date.now() < end; steps++) serveApart();
  collect();
  const second = startProfiler();
  const { statistics } = first.stop();
  collect();
  statistics.push(...second.stop().statistics);
  bytes += v8.getHeapStatistics().used_heap_size;
  for (const { beforeGC, afterGC } of statistics) {
    bytes += beforeGC.heapStatistics.usedHeapSize - afterGC.heapStatistics.usedHeapSize;
  }
  return JSON.stringify({ steps, bytes, collections: statistics.length });
}

// It blocks on its input, so that the event loop starts no collection while it is idle.
function main() {
  v8.setFlagsFromString('--expose-gc');
  const collect = vm.runInNewContext('gc');
  const input = Buffer.alloc(64);
  work(0.5, collect);
  fs.writeSync(1, 'ready\n');
  for (let length; (length = fs.readSync(0, input)) > 0; ) {
    fs.writeSync(1, work(Number(input.toString('utf8', 0, length)), collect) + '\n');
  }
}

if (isMainThread && process.argv[2] === 'worker') new Worker(__filename);
else main();
