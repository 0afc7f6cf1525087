"use strict";
// Sorts, filters and pages each table. Only one page of rows is ever in the document.
const collator = new Intl.Collator(undefined, { numeric: true });

function add(parent, name, properties) {
  return parent.appendChild(Object.assign(document.createElement(name), properties));
}

function sortKey(cell) {
  const text = (cell.querySelector("summary") ?? cell).textContent;
  return cell.classList.contains("number") ? Number(text.replaceAll(",", "")) : text;
}

function enhance(box) {
  const size = Number(box.dataset.rows);
  const body = box.querySelector("tbody");
  const rows = Array.from(body.rows, (row) => ({
    row,
    text: Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase(),
  }));
  const controls = Object.assign(document.createElement("div"), { className: "controls" });
  const filter = add(controls, "input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const position = add(controls, "output");
  const previous = add(controls, "button", { textContent: "Previous" });
  const next = add(controls, "button", { textContent: "Next" });
  let first = 0;

  function show(from) {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = rows.filter(({ text }) => words.every((word) => text.includes(word)));
    const page = found.slice(from, from + size).map(({ row }) => Object.assign(row, { hidden: false }));
    const [a, b, all] = [from + 1, from + page.length, found.length].map((n) => n.toLocaleString("en"));
    first = from;
    body.replaceChildren(...page);
    position.textContent = found.length ? `${a} to ${b} of ${all}` : "Nothing matches";
    previous.disabled = from === 0;
    next.disabled = from + size >= found.length;
  }

  function sort(header) {
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    for (const each of header.parentNode.cells) each.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    for (const each of rows) each.key = sortKey(each.row.cells[header.cellIndex]);
    rows.sort((a, b) => sign * (typeof a.key === "number" ? a.key - b.key : collator.compare(a.key, b.key)));
    show(0);
  }

  for (const header of box.querySelectorAll("th")) header.addEventListener("click", () => sort(header));
  filter.addEventListener("input", () => show(0));
  previous.addEventListener("click", () => show(first - size));
  next.addEventListener("click", () => show(first + size));
  if (rows.length > size) box.prepend(controls);
  show(0);
}

document.querySelectorAll(".table").forEach(enhance);
