// What the views are built of.

// Children go in as text, never as markup.
export function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function table(columns, rows, empty) {
  if (!rows.length) return h("p", { className: "empty" }, empty);
  const line = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h("table", {}, columns && line("th", columns), rows.map((cells) => line("td", cells)));
}
