const FIRST_ROWS = 15, MORE_ROWS = 200, PRINTED_ROWS = 2000;
const WORDS = ["text", "sentence", "trip", "day", "time"];
const collator = new Intl.Collator("en", {numeric: true});

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function shown(value, [, kind, digits]) {
  if (value === null) return "-";
  if (WORDS.includes(kind)) return value;
  return value.toLocaleString("en", {
    minimumFractionDigits: digits, maximumFractionDigits: digits,
    style: kind === "number" ? "decimal" : "percent", signDisplay: kind === "change" ? "exceptZero" : "auto",
  });
}

function showTable(element, {title, columns, cells}) {
  const all = [...cells[0].keys()];
  const texts = cells.filter((_, place) => WORDS.includes(columns[place][1]));
  const classOf = kind => WORDS.includes(kind) ? `text ${kind}` : "";
  let wanted = [], limit = all.length <= 35 ? all.length : FIRST_ROWS;

  if (all.length > limit) {
    const search = add(add(element, "div", {className: "controls"}), "input", {type: "search", placeholder: "Find", ariaLabel: `Find in ${title}`});
    search.oninput = () => { wanted = search.value.toLowerCase().split(/\s+/).filter(Boolean); fill(); };
  }
  const table = add(add(element, "div", {className: "scroll tall"}), "table");
  const head = add(add(table, "thead"), "tr"), body = add(table, "tbody");
  const foot = add(element, "div", {className: "controls"}), count = add(foot, "span");
  const more = add(foot, "button", {textContent: "Show more", onclick: () => { limit += MORE_ROWS; fill(); }});

  columns.forEach(([heading, kind], place) => {
    const cell = add(head, "th", {className: classOf(kind), scope: "col"});
    add(cell, "button", {textContent: heading}).onclick = () => {
      const isWords = WORDS.includes(kind), values = cells[place];
      const sign = (cell.ariaSort ? cell.ariaSort === "descending" : isWords) ? 1 : -1;
      for (const other of head.children) other.ariaSort = null;
      cell.ariaSort = sign > 0 ? "ascending" : "descending";
      const compare = isWords ? collator.compare : (a, b) => a - b;
      all.sort((a, b) => (values[a] === null) - (values[b] === null) || sign * compare(values[a], values[b]));
      fill();
    };
  });

  function fill(most = limit) {
    const rows = all.filter(row => wanted.every(word => texts.some(text => text[row]?.toLowerCase().includes(word))));
    body.replaceChildren();
    for (const row of rows.slice(0, most)) {
      const line = add(body, "tr");
      columns.forEach((column, place) => {
        const value = cells[place][row], cell = add(line, "td", {className: classOf(column[1])});
        if (column[1] === "trip" && value) add(cell, "button", {textContent: value, onclick: () => openTrip(value)});
        else cell.textContent = shown(value, column);
      });
    }
    more.hidden = rows.length <= most;
    count.textContent = body.rows.length < all.length ? `${body.rows.length} of ${rows.length.toLocaleString("en")} rows` : "";
  }
  fill();
  addEventListener("beforeprint", () => fill(PRINTED_ROWS));
  addEventListener("afterprint", () => fill());
}

function openTrip(id) {
  const dialog = document.querySelector("dialog"), plot = dialog.querySelector("#trace"), trace = traces[id];
  const {columns, cells} = tables.trips, row = cells[0].indexOf(id);
  const facts = columns.map((column, place) => [column[0], shown(cells[place][row] ?? null, column)]).slice(1);
  dialog.querySelector("h2").textContent = id;
  dialog.querySelector("#facts").textContent = facts.filter(([, text]) => text !== "-").map(fact => fact.join(": ")).join(" · ");
  dialog.querySelector("#no-trace").hidden = Boolean(trace);
  dialog.querySelector("#with-trace").hidden = !trace;
  dialog.showModal();
  if (!trace) return;
  const x = [], measured = [], predicted = [];
  trace[0].forEach((seconds, point) => {
    // A blank keeps the lines from being drawn across a gap.
    if (seconds - trace[0][point - 1] > Math.max(60, 2 * stepS)) for (const list of [x, measured, predicted]) list.push(null);
    x.push(seconds / 60), measured.push(trace[1][point]), predicted.push(trace[2][point]);
  });
  const data = traceFigure.data.map((line, place) => ({...line, x, y: [measured, predicted][place]}));
  draw(plot, {data, layout: structuredClone(traceFigure.layout)});
}

for (const table of Object.values(tables)) {
  table.cells = table.cells.map(cells => cells.codes?.map(code => cells.texts[code]) ?? cells);
}
for (const element of document.querySelectorAll("[data-table]")) showTable(element, tables[element.dataset.table]);
