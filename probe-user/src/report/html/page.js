"use strict";
// Names come from the traced program, so they only ever go into textContent.

const search = document.getElementById("search");
const isMatch = (text) => text.toLowerCase().includes(search.value.trim().toLowerCase());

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
  const toggle = (event) => event.target.closest(".opens")?.parentNode.classList.toggle("open");
  table.addEventListener("click", toggle);
  table.addEventListener("keydown", (event) => event.key === "Enter" && toggle(event));
  search.addEventListener("input", () => {
    for (const body of table.tBodies) {
      const names = [body.rows[0].cells[0], ...body.querySelectorAll("li")];
      body.hidden = !names.some((name) => isMatch(name.textContent));
    }
  });
}

function setUpChart(chart) {
  const output = chart.querySelector("output");
  const peak = output.textContent;
  chart.addEventListener("mouseover", (event) => output.textContent = event.target.dataset.text ?? peak);
  chart.addEventListener("mouseleave", () => output.textContent = peak);
}

// Gives each frame its left edge, in the units of its weight.
function layOut(rows, names) {
  const nextLeft = [0];
  return rows.map(([depth, name, weight, figure, isProgram]) => {
    const left = nextLeft[depth];
    nextLeft[depth] += weight;
    nextLeft[depth + 1] = left;
    return { depth, name: names[name], weight, figure, isProgram, left };
  });
}

function setUpFlames({ names, graphs }) {
  const ROW_PIXELS = 22;
  const NARROWEST_SHARE = 0.001;
  const [box, status, tabs] = ["flame", "flame-status", "metrics"].map((id) => document.getElementById(id));
  let frames, zoomed;
  const percent = (weight) => `${(100 * weight / frames[0].weight).toFixed(1)}%`;
  const describe = (frame) => `${frame.name}: ${frame.figure}, ${percent(frame.weight)}`;
  const isFound = (frame) => search.value.trim() !== "" && frame.depth > 0 && isMatch(frame.name);

  function restingStatus() {
    if (search.value.trim() === "") return describe(zoomed);
    let found = 0, foundUpTo = 0;
    for (const frame of frames) {
      if (isFound(frame) && frame.left >= foundUpTo) {
        found += frame.weight;
        foundUpTo = frame.left + frame.weight;
      }
    }
    return `${percent(found)} is in frames that match`;
  }

  function draw() {
    let deepest = 0;
    box.replaceChildren();
    for (const frame of frames) {
      const left = Math.max(0, (frame.left - zoomed.left) / zoomed.weight);
      const right = Math.min(1, (frame.left + frame.weight - zoomed.left) / zoomed.weight);
      if (right - left < NARROWEST_SHARE) continue;
      const element = box.appendChild(document.createElement("div"));
      const hue = 12 + [...frame.name].reduce((hash, c) => (hash * 31 + c.codePointAt(0)) % 37, 0);
      element.style.cssText = `left:${100 * left}%;width:${100 * (right - left)}%;` +
        `top:${frame.depth * ROW_PIXELS}px;--hue:${hue}`;
      element.textContent = right - left > 0.025 ? frame.name : "";
      element.title = describe(frame);
      element.classList.toggle("runtime", !frame.isProgram);
      element.classList.toggle("outer", frame.depth < zoomed.depth);
      element.classList.toggle("match", isFound(frame));
      element.onmouseenter = () => status.textContent = describe(frame);
      element.onclick = () => { zoomed = frame; draw(); };
      deepest = Math.max(deepest, frame.depth);
    }
    box.style.height = `${(deepest + 1) * ROW_PIXELS}px`;
    status.textContent = restingStatus();
  }

  for (const graph of graphs) {
    const tab = tabs.appendChild(document.createElement("button"));
    tab.textContent = graph.title;
    tab.onclick = () => {
      for (const other of tabs.children) other.setAttribute("aria-pressed", other === tab);
      frames = layOut(graph.frames, names);
      zoomed = frames[0];
      draw();
    };
  }
  tabs.firstChild.click();
  box.addEventListener("mouseleave", () => status.textContent = restingStatus());
  search.addEventListener("input", draw);
}

document.querySelectorAll(".grid").forEach(setUpGrid);
document.querySelectorAll(".chart").forEach(setUpChart);
const flameData = document.getElementById("flame-data");
if (flameData) setUpFlames(JSON.parse(flameData.textContent));
