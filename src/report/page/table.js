"use strict";

/**
 * A table that sorts by any column. A column has a `title` and a `value(row)`, and may have a
 * `help`, a `show(value, row)` and `text`, which aligns it left and sorts it upwards first.
 */
class Table {
  /** A browser takes seconds to lay out thousands. */
  static MOST_ROWS = 500;

  constructor({ columns, sortBy, isPicked, pick }) {
    Object.assign(this, { columns, isPicked, pick, entries: [], wanted: () => true });
    this.headers = columns.map((column) =>
      el("th", { class: column.text ? "text" : "", title: column.help ?? "" },
        button(column.title, () => this.sort(column))));
    this.body = el("tbody");
    this.rest = el("caption", { class: "muted" });
    this.element = el("div", { class: "scroller" },
      el("table", {}, this.rest, el("thead", {}, el("tr", {}, this.headers)), this.body));
    this.sort(columns.find((column) => column.title === sortBy));
    selection.onChange(() => this.highlight());
  }

  setRows(rows) {
    this.entries = rows.map((row) => ({ row, line: null }));
    this.arrange();
    this.showPicked();
    return this;
  }

  lineOf(row) {
    const cell = (column) => {
      const value = column.value(row);
      const show = column.show ?? (column.text ? String : grouped);
      const kind = column.text ? "text" : value ? "" : "zero";
      return el("td", { class: kind }, value === null ? "–" : show(value, row));
    };
    const onclick = () => this.pick(row);
    const onkeydown = (event) => event.key === "Enter" && onclick();
    return el("tr", { tabindex: 0, onclick, onkeydown }, this.columns.map(cell));
  }

  sort(column) {
    this.ascending = column === this.order ? !this.ascending : Boolean(column.text);
    this.order = column;
    this.headers.forEach((header, i) => {
      const direction = this.ascending ? "ascending" : "descending";
      header.setAttribute("aria-sort", this.columns[i] === column ? direction : "none");
    });
    this.arrange();
  }

  /** A box that keeps only the rows in whose `textOf` its text appears. */
  filterBox(textOf) {
    const oninput = (event) => {
      const text = event.target.value.toLowerCase();
      this.wanted = (row) => textOf(row).toLowerCase().includes(text);
      this.arrange();
    };
    return el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", oninput });
  }

  arrange() {
    const compare = (a, b) => {
      const [x, y] = [this.order.value(a.row), this.order.value(b.row)];
      return (this.ascending ? 1 : -1) * (x < y ? -1 : x > y ? 1 : 0);
    };
    const wanted = this.entries.filter(({ row }) => this.wanted(row)).sort(compare);
    const shown = wanted.filter(({ row }, i) => i < Table.MOST_ROWS || this.isPicked(row));
    this.body.replaceChildren(...shown.map((entry) => (entry.line ??= this.lineOf(entry.row))));
    for (const { row, line } of shown) line.classList.toggle("picked", this.isPicked(row));
    const hidden = wanted.length - shown.length;
    this.rest.textContent = hidden > 0 ? `Sort or filter to see the other ${grouped(hidden)}.` : "";
  }

  highlight() {
    // Arranging takes the lines out of the page, and with them the keyboard's focus.
    const focused = document.activeElement;
    this.arrange();
    if (this.body.contains(focused)) focused.focus({ preventScroll: true });
    this.showPicked();
  }

  showPicked() {
    // Only the table scrolls: scrollIntoView would move the page too.
    const box = this.element;
    const lines = [...this.body.querySelectorAll(".picked")];
    const inView = (line) =>
      line.offsetTop >= box.scrollTop + 20 && line.offsetTop < box.scrollTop + box.clientHeight - 10;
    if (lines.length > 0 && !lines.some(inView))
      box.scrollTop = lines[0].offsetTop - box.clientHeight / 3;
  }
}

/** The options of a table whose rows each have an `op`, to select. */
const selectsOperators = {
  isPicked: (row) => row.op === selection.op,
  pick: (row) => selection.toggle(row.op),
};

const operatorColumn = {
  title: "Operator",
  text: true,
  value: (row) => data.operators[row.op].name,
  show: shortName,
};
