"use strict";

const delayOf = (phase) => sumOf(phase.patch_delays, (delay) => delay);
const wordsOf = (phase) => phase.repeat_patch_words + phase.sharing_patch_words;

function patchDetails(phase) {
  const words = Object.entries(phase.words_by_tensor).map(([tensor, count]) =>
    `${counted(count, "word")} ${tensor ? `for ${tensor}` : "for fixed addresses, against the base"}`);
  const reasons = Object.entries(phase.rows_without_base).map(([reason, count]) =>
    `${counted(count, "row")}: ${reason}`);
  if (words.length + reasons.length === 0) return [];
  return [
    el("h3", {}, `Phase ${phase.phase}`),
    facts(
      words.length > 0 && ["Patched", words.join(" · ")],
      reasons.length > 0 && ["No base", reasons.join(" · ")],
      data.audit_command !== "" &&
        ["Row by row", el("code", {}, `${data.audit_command} --phase ${phase.phase}`)]),
  ];
}

function showPatches() {
  const { phases, layer, delay } = data.patches;
  const hasSetup = (phase) => wordsOf(phase) + phase.tiles_with_base > 0;
  if (!phases.some(hasSetup))
    return byId("patches").append(el("p", {}, "No row is patched, and none needs a moving base."));

  const field = (title, key, help) => ({ title, help, value: (phase) => phase[key] });
  const table = new Table({
    ...selectsOperators,
    sortBy: "Total delay",
    columns: [
      { ...field("Phase", "phase"), text: true },
      operatorColumn,
      field("Runs", "runs"),
      field("Patches", "repeat_patch_words", "Words rewritten to follow weights, on all tiles"),
      field("Longest", "longest_repeat_list", "The most patches on one tile"),
      field("Sharing", "sharing_patch_words", "Words rewritten because phases share a row"),
      field("Tiles patching", "tiles_patching"),
      field("On a base", "tiles_with_base", "Tiles whose outgoing base moves with the weights"),
      field("Switches", "base_switches", "Base writes inside rows"),
      field("Horizon", "horizon", "The longest row, in modelled cycles"),
      field("Delay", "patch_delay", "Of the barrier, in the worst layer"),
      { title: "Total delay", help: "Over all runs", value: delayOf },
    ],
  }).setRows(phases.filter(hasSetup));

  const onchange = (event) => table.setRows(phases.filter((p) => event.target.checked || hasSetup(p)));
  const details = el("div", { id: "patch-details" });
  selection.onChange(() =>
    details.replaceChildren(...phases.filter((p) => p.op === selection.op).flatMap(patchDetails)));
  byId("patches").append(
    el("p", {},
      delay === 0 ? el("b", {}, "Patching delayed no barrier. ") : [
        el("b", {}, `Patching delayed barriers by ${grouped(delay)} modelled cycles`),
        `, ${percent(shareOf(delay, chipCycles))} of the run. `,
      ],
      data.timeline.loops.length > 0 &&
        `One layer rewrites ${counted(wordsOf(layer), "word")} over all tiles, ` +
        `and switches a base ${counted(layer.base_switches, "time")}.`),
    el("label", { class: "toolbar" }, el("input", { type: "checkbox", onchange }),
      "Also list the phases with no patch and no base"),
    table.element, details);
}
