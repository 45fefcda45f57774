"use strict";

function operatorDetails(op, timeline) {
  const operator = data.operators[op];
  const zoom = () => {
    timeline.showOperator(op);
    byId("timeline").scrollIntoView();
  };
  const { repeats, choices } = operator;
  const each = repeats > 1 ? `, or ${grouped(operator.cycles / repeats)} in each of ${repeats} layers` : "";
  return [
    el("h3", {}, `${operator.name} `, button("zoom the timeline to it", zoom, { class: "link" })),
    facts(
      ["Modelled cycles", grouped(operator.cycles) + each],
      choices.length > 0 && ["Plan", choices.map((c) => `${c.aspect} = ${c.answer}`).join(" · ")],
      choices.length > 0 && operator.explain !== "" && ["Runners-up", el("code", {}, operator.explain)]),
  ];
}

/** Where layers were not rolled, what the operators of each kind add up to. */
function showKinds() {
  if (data.kinds.length === data.operators.length) return;
  const field = (title, key) => ({ title, value: (row) => row[key] });
  const table = new Table({
    ...selectsOperators,
    sortBy: "Cycles",
    columns: [
      { ...field("Kind", "name"), text: true },
      field("Operators", "count"),
      field("Cycles", "cycles"),
      { ...field("Share", "cycles"), show: (cycles) => percent(shareOf(cycles, chipCycles)) },
      field("Assumed", "assumed"),
    ],
  }).setRows(data.kinds);
  byId("kinds").hidden = false;
  byId("kinds").append(table.element);
}

function showOperators(timeline) {
  const rows = data.operators.map((operator, op) => ({ ...operator, op }));
  const longest = mostOf(rows, (row) => row.cycles);
  const field = (title, key, help) => ({ title, help, value: (row) => row[key] });
  const table = new Table({
    ...selectsOperators,
    sortBy: "Cycles",
    columns: [
      { title: "#", text: true, help: "Program order", value: (row) => row.op },
      operatorColumn,
      { ...field("Type", "type"), text: true },
      field("Layers", "repeats"),
      field("Cycles", "cycles", "Modelled cycles on the critical path"),
      { ...field("Share", "cycles"), show: (cycles) => percent(shareOf(cycles, chipCycles)) },
      { ...field("Parts", "cycles"), show: (_, row) => stack(partsOf(row), longest) },
      field("Compute", "compute", "With copies and casts"),
      field("Exchange", "exchange"),
      field("Patching", "patching"),
      field("Barriers", "waiting"),
      field("Assumed", "assumed", "Compute in kernels not measured near these shapes"),
      field("Estimate", "estimate", "Of its cycles, before scheduling"),
      field("Tiles", "tiles", "That its widest kernel runs on"),
    ],
  }).setRows(rows);

  const details = el("div", { id: "operator-details" });
  const describe = () => details.replaceChildren(...(selection.op < 0
    ? [el("p", { class: "muted" }, "Select an operator to see its plan, and to highlight it everywhere.")]
    : operatorDetails(selection.op, timeline)));
  selection.onChange(describe);
  describe();
  byId("operators").append(
    el("div", { class: "toolbar" },
      table.filterBox((row) => `${row.name} ${row.type}`), legend(partsOf({}))),
    table.element, details);
  showKinds();
}
