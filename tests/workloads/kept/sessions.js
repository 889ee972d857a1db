// Keeps sessions in a Map, amid garbage. For each line of input it keeps that many more, and says
// how many it has.
class Session {
  constructor(id) {
    this.id = id;
    this.cart = new Array(40).fill(id);
  }
}

const sessions = new Map();
globalThis.uploads = [Buffer.alloc(8 << 20)];
let page;

function render() {
  for (let row = 0; row < 2000; row++) page = { row, cells: [row, `cell ${row}`] };
  setTimeout(render, 1);
}

require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  for (let left = Number(line); left > 0; left--) sessions.set(sessions.size, new Session(left));
  console.log(JSON.stringify({ sessions: sessions.size, row: page.row }));
});
render();
console.log("ready");
