// Keeps the server's HTML current in place, so that focus, scrolling and selected text survive.
const REFRESH_MS = 2000, PATIENCE_MS = 8000;
const UNITS = [[2 * 365 * 86400, 365 * 86400, "years"], [2 * 86400, 86400, "days"], [5400, 3600, "h"], [90, 60, "min"], [0, 1, "s"]];
const $ = (id) => document.getElementById(id);
let answeredAt = Date.now(), isLost = false, asked = 0, plotly;

function writeAges(root, laterS = 0) {
  for (const node of root.querySelectorAll("[data-age]")) {
    const seconds = Math.max(Number(node.dataset.age) + laterS, 0), [, size, unit] = UNITS.find(([from]) => seconds >= from);
    node.textContent = `${Math.round(seconds / size)} ${unit}`;
  }
}

async function drawPlots() {
  for (const node of document.querySelectorAll("[data-figure]")) {
    const text = node.dataset.figure;
    if (node.drawn === text) continue;
    node.drawn = text;
    await (plotly ??= new Promise((onload) => document.head.append(Object.assign(document.createElement("script"), {src: "plotly.js", onload}))));
    const {data, layout} = JSON.parse(text);
    node.style.height = layout.height ? `${layout.height}px` : "";
    Plotly.react(node, data, layout, {displayModeBar: false, responsive: true});
  }
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (old.hasAttribute("data-figure")) {
    old.dataset.figure = fresh.dataset.figure;
  } else if (!old.isEqualNode(fresh)) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const {name, value} of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    updateChildren(old, fresh);
  }
}

// A child with a key keeps its node wherever it moves, so a focused link never comes to name another bus.
function updateChildren(old, fresh) {
  const kind = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`, spare = Map.groupBy(old.childNodes, kind);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(kind(child))?.shift(), child]);
  for (const node of [...spare.values()].flat()) node.remove();
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) update(kept, child);
    if (kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

function showLost() {
  Object.assign($("link"), {className: "lost", textContent: "Page server stopped"});
  $("trouble").textContent = `This page's own server does not answer. What is shown is as it was at ${new Date(answeredAt).toLocaleTimeString()}.`;
}

// Between answers too, since a busy server may be seconds in giving the next.
function countAges() {
  if (document.querySelector("[data-live]")) writeAges(document, (Date.now() - answeredAt) / 1000);
}

async function refresh() {
  const round = ++asked;
  let fresh;
  try {
    const response = await fetch(location.href, {signal: AbortSignal.timeout(PATIENCE_MS)});
    fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch (error) {
    console.warn(error);
  }
  if (round !== asked) return;
  isLost = !fresh?.querySelector("main");
  if (isLost) return showLost();
  answeredAt = Date.now();
  writeAges(fresh);
  const focused = document.activeElement, parts = fresh.querySelectorAll("[data-refreshed]");
  document.querySelectorAll("[data-refreshed]").forEach((part, at) => update(part, parts[at]));
  if (document.activeElement !== focused) focused.focus({preventScroll: true});
  document.title = fresh.title;
  drawPlots();
}

function stayIfLost(event) {
  if (!isLost) return;
  event.preventDefault();
  $("trouble").focus();
}

$("filter").addEventListener("input", ({target}) => {
  if (!$("fleet")) return;
  history.replaceState(null, "", target.value ? `?${new URLSearchParams({q: target.value})}` : "./");
  refresh();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  $("filter").select();
  $("filter").focus();
});
addEventListener("click", (event) => event.target.closest("a") && stayIfLost(event));
addEventListener("submit", stayIfLost);
// A hidden tab's timers are slowed, and it must not come back showing what was true then.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
writeAges(document);
setInterval(countAges, 1000);
drawPlots();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  await refresh();
}
