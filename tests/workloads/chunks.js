// chunks.js [reusing]: has a large heap, and takes a new Buffer for each chunk that it reads.
const catalog = Array.from({ length: 500_000 }, (_, id) => ({ id, name: `item ${id}` }));
const shared = process.argv.includes("reusing") && Buffer.allocUnsafe(1 << 20);
const inFlight = [];
let chunks = 0;

function readChunk() {
  const chunk = shared || Buffer.allocUnsafe(1 << 20);
  chunk[0] = catalog[chunks % catalog.length].id;
  return chunk;
}

function serve() {
  for (let step = 0; step < 20; step++) inFlight[chunks++ % 64] = readChunk();
  setImmediate(serve);
}

console.log("ready");
serve();
