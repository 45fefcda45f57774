"use strict";

/** For a decoder. */
function showRequests() {
  if (data.requests.length === 0) return;
  const time = (title, key) => ({ title, value: (row) => 1e9 * row[key], show: (x) => duration(x) });
  const count = (title, key, help) => ({ title, help, value: (row) => row[key] });
  const table = new Table({
    columns: [
      { title: "Request", value: (row) => row.number },
      time("Waiting", "waiting_seconds"),
      time("Prompt", "prompt_seconds"),
      time("Decoding", "decoding_seconds"),
      count("Cached", "reused_tokens", "Tokens of the prompt that it did not have to compute"),
      count("Recomputed", "recomputed_tokens", "Tokens whose pages had gone to another request"),
      count("Drafted", "drafted_tokens"),
      count("Accepted", "accepted_tokens"),
    ],
    sortBy: "Decoding",
    isPicked: () => false,
    pick() {},
  });
  byId("requests").hidden = false;
  byId("requests").append(
    table.setRows(data.requests.map((row, number) => ({ ...row, number }))).element);
}
