"use strict";

function showCpuOperators() {
  const rows = data.operators.map((operator, op) => ({ ...operator, op }));
  const longest = mostOf(rows, (row) => row.path);
  const time = (title, value, help) => ({ title, help, value, show: (ns) => duration(ns) });
  const bar = (path, row) => stack([{ ...kernelParts[kernelPartOf(row)], value: path }], longest);
  const table = new Table({
    ...selectsOperators,
    sortBy: "Critical path",
    columns: [
      { title: "#", text: true, help: "Program order", value: (row) => row.op },
      operatorColumn,
      { title: "Kernel", text: true, value: (row) => row.kernel },
      { title: "Layers", value: (row) => row.layers },
      time("Critical path", (row) => row.path, "In its kernel"),
      { title: "Share", value: (row) => shareOf(row.path, data.recorded), show: percent },
      { title: "Relative", value: (row) => row.path, show: bar },
      time("All cores", (row) => row.busy),
      { title: `${BLOCK[0].toUpperCase()}${BLOCK.slice(1)}s`, value: (row) => row.blocks },
      time(`Mean ${BLOCK}`, (row) => row.busy / row.blocks),
      time("Others idle", (row) => row.idle, "Time that other cores spent outside kernels meanwhile"),
    ],
  }).setRows(rows);
  byId("operators").append(
    el("div", { class: "toolbar" }, table.filterBox((row) => `${row.kernel} ${row.name}`)),
    table.element);
}
