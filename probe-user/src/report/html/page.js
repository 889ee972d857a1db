"use strict";
// Names come from the traced program, so they only ever go into textContent.

const search = document.getElementById("search");
const isMatch = (text) => text.toLowerCase().includes(search.value.trim().toLowerCase());

// Who owns a frame of the flame graph.
const [RUNTIME, PROGRAM] = [0, 1];

function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  });
}

function setUpGrid(table) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sorted = heading.getAttribute("aria-sort");
    const ascends = sorted ? sorted === "descending" : column === 0;
    const cell = (body) => body.rows[0].cells[column];
    const compare = column === 0
      ? (a, b) => cell(a).textContent.localeCompare(cell(b).textContent)
      : (a, b) => cell(a).dataset.order - cell(b).dataset.order;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", ascends ? "ascending" : "descending");
    for (const body of [...table.tBodies].sort((a, b) => ascends ? compare(a, b) : compare(b, a))) {
      table.append(body);
    }
  }));
  const toggle = (event) => {
    const row = event.target.closest(".opens");
    if (!row) return;
    event.preventDefault();
    row.setAttribute("aria-expanded", row.parentNode.classList.toggle("open"));
  };
  table.addEventListener("click", toggle);
  table.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && toggle(event));
  search.addEventListener("input", () => {
    for (const body of table.tBodies) {
      const names = [body.rows[0].cells[0], ...body.querySelectorAll("li")];
      body.hidden = !names.some((name) => isMatch(name.textContent));
    }
    table.nextElementSibling.hidden = [...table.tBodies].some((body) => !body.hidden);
  });
}

function setUpChart(chart) {
  const output = chart.querySelector("output");
  const peak = output.textContent;
  const steps = [...chart.querySelectorAll(".step")];
  let current;
  const show = (step) => {
    current?.classList.remove("current");
    current = step;
    step?.classList.add("current");
    output.textContent = step?.dataset.text ?? peak;
  };
  chart.addEventListener("mouseover", (event) => show(steps.find((step) => step === event.target)));
  for (const name of ["mouseleave", "blur"]) chart.addEventListener(name, () => show());
  onKeys(chart, {
    ArrowLeft: () => show(steps[Math.max(0, steps.indexOf(current) - 1)]),
    ArrowRight: () => show(steps[steps.indexOf(current) + 1] ?? current),
  });
}

// Makes a tree of the rows, and gives each frame its left edge in the units of its weight.
function layOut(rows, names) {
  const path = [];
  for (const [depth, name, weight, figure, owner] of rows) {
    const parent = path[depth - 1];
    const previous = parent?.children.at(-1);
    const left = previous ? previous.left + previous.weight : parent?.left ?? 0;
    path[depth] = { name: names[name], weight, figure, owner, left, children: [] };
    parent?.children.push(path[depth]);
  }
  return path[0];
}

// Depth first. A long chain of foreign frames that leads to the program's own becomes its last one.
function flatten(root, folds) {
  const SHORTEST_FOLD = 4;
  const frames = [];
  const pending = [{ node: root, depth: 0 }];
  while (pending.length > 0) {
    const { node, depth, parent } = pending.pop();
    const chain = [node];
    const goesOn = ({ children }) => children.length === 1 && children[0].owner !== PROGRAM;
    if (folds && depth > 0 && node.owner !== PROGRAM) {
      while (goesOn(chain.at(-1))) chain.push(chain.at(-1).children[0]);
    }
    const isFold = chain.length >= SHORTEST_FOLD && chain.at(-1).children.length > 0;
    const folded = isFold ? chain.map((link) => link.name) : [];
    const name = isFold ? `… ${chain.length} frames, from ${node.name} to ${folded.at(-1)}` : node.name;
    const frame = { ...node, name, folded, depth, parent, children: [] };
    parent?.children.push(frame);
    frames.push(frame);
    const { children } = isFold ? chain.at(-1) : node;
    pending.push(...children.map((child) => ({ node: child, depth: depth + 1, parent: frame })).reverse());
  }
  return frames;
}

function setUpFlames({ names, graphs }) {
  const ROW_PIXELS = 22;
  const NARROWEST_SHARE = 0.001;
  const [box, status, tabs] = ["flame", "flame-status", "metrics"].map((id) => document.getElementById(id));
  const folding = document.querySelector("#folding input");
  let root, frames, zoomed, current;
  // Rounded as in the tables.
  const percent = (weight) => {
    const value = 100 * weight / root.weight;
    return `${value.toFixed(value > 0 && value < 9.95 ? 1 : 0)}%`;
  };
  const describe = (frame) => `${frame.name}: ${frame.figure}, ${percent(frame.weight)}`;
  const isFound = (frame) =>
    search.value.trim() !== "" && frame.depth > 0 && [frame.name, ...frame.folded].some(isMatch);

  function restingStatus() {
    if (search.value.trim() === "") return describe(zoomed);
    let found = 0, foundUpTo = 0;
    for (const frame of frames) {
      if (isFound(frame) && frame.left >= foundUpTo) {
        found += frame.weight;
        foundUpTo = frame.left + frame.weight;
      }
    }
    return found > 0 ? `${percent(found)} is in frames that match` : "No frame matches the search.";
  }

  function draw() {
    let deepest = 0;
    box.replaceChildren();
    for (const frame of frames) {
      const left = Math.max(0, (frame.left - zoomed.left) / zoomed.weight);
      const right = Math.min(1, (frame.left + frame.weight - zoomed.left) / zoomed.weight);
      frame.element = undefined;
      if (right - left < NARROWEST_SHARE) continue;
      const element = frame.element = box.appendChild(document.createElement("div"));
      const hue = 12 + [...frame.name].reduce((hash, c) => (hash * 31 + c.codePointAt(0)) % 37, 0);
      element.style.cssText = `left:${100 * left}%;width:${100 * (right - left)}%;` +
        `top:${frame.depth * ROW_PIXELS}px;--hue:${hue}`;
      element.textContent = right - left > 0.025 ? frame.name : "";
      element.title = describe(frame);
      element.classList.toggle("runtime", frame.owner === RUNTIME);
      element.classList.toggle("outer", frame.depth < zoomed.depth);
      element.classList.toggle("match", isFound(frame));
      element.classList.toggle("current", frame === current);
      element.onmouseenter = () => status.textContent = describe(frame);
      element.onclick = () => open(frame);
      deepest = Math.max(deepest, frame.depth);
    }
    box.style.height = `${(deepest + 1) * ROW_PIXELS}px`;
    status.textContent = restingStatus();
  }

  function open(frame) {
    if (frame.folded.length > 0) return folding.click();
    zoomed = current = frame;
    draw();
  }

  function moveTo(frame) {
    if (!frame?.element) return;
    current.element?.classList.remove("current");
    current = frame;
    frame.element.classList.add("current");
    frame.element.scrollIntoView({ block: "nearest" });
    status.textContent = describe(frame);
  }

  function moveSideways(step) {
    const row = frames.filter((frame) => frame.depth === current.depth && frame.element);
    moveTo(row[row.indexOf(current) + step]);
  }

  function begin() {
    frames = flatten(root, folding.checked);
    folding.parentNode.hidden = !flatten(root, true).some((frame) => frame.folded.length > 0);
    open(frames[0]);
  }

  for (const graph of graphs) {
    const tab = tabs.appendChild(document.createElement("button"));
    tab.textContent = graph.title;
    tab.onclick = () => {
      for (const other of tabs.children) other.setAttribute("aria-pressed", other === tab);
      root = layOut(graph.frames, names);
      begin();
    };
  }
  tabs.firstChild.click();
  folding.addEventListener("change", begin);
  box.addEventListener("mouseleave", () => status.textContent = restingStatus());
  search.addEventListener("input", draw);
  onKeys(box, {
    ArrowUp: () => moveTo(current.parent),
    ArrowDown: () => moveTo(current.children.find((child) => child.element)),
    ArrowLeft: () => moveSideways(-1),
    ArrowRight: () => moveSideways(1),
    Enter: () => open(current),
    Escape: () => open(frames[0]),
  });
}

// The header's height depends on how its links wrap.
function setUpHeader(header) {
  const measure = () => document.body.style.setProperty("--header", `${header.offsetHeight}px`);
  new ResizeObserver(measure).observe(header);
  document.querySelector("main").addEventListener("focusin", ({ target }) => {
    if (!target.matches(":focus-visible")) return;
    // Once the browser has done its own scrolling.
    requestAnimationFrame(() => {
      const hidden = header.offsetHeight - target.getBoundingClientRect().top;
      if (hidden > 0) scrollBy(0, -hidden - 4);
    });
  });
  search.addEventListener("input", () => {
    const found = document.querySelector(".grid tbody:not([hidden]), #flame .match");
    const isVain = !found && search.value.trim() !== "";
    document.getElementById("no-match").textContent = isVain ? "No function matches." : "";
  });
}

document.querySelectorAll(".grid").forEach(setUpGrid);
document.querySelectorAll(".chart").forEach(setUpChart);
const flameData = document.getElementById("flame-data");
if (flameData) setUpFlames(JSON.parse(flameData.textContent));
setUpHeader(document.querySelector("nav"));
