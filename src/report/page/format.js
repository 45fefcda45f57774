"use strict";

const wholeNumbers = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

const grouped = (number) => wholeNumbers.format(number);
const signed = (number, format = grouped) =>
  (number > 0 ? "+" : number < 0 ? "−" : "") + format(Math.abs(number));
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const hex = (address) => `0x${address.toString(16)}`;

const shareOf = (part, whole) => (whole > 0 ? part / whole : 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const sumOf = (items, measure) => items.reduce((sum, item) => sum + measure(item), 0);
const mostOf = (items, measure) => items.reduce((most, item) => Math.max(most, measure(item)), 0);

function percent(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  const isExtreme = (share > 0 && share < 0.0995) || (share > 0.995 && share < 0.9995);
  return `${(100 * share).toFixed(isExtreme ? 1 : 0)}%`;
}

function duration(nanoseconds, digits = threeDigits) {
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]];
  const [size, unit] = units.find(([least]) => nanoseconds >= least * 0.9995) ?? [1, "ns"];
  return `${digits.format(nanoseconds / size)} ${unit}`;
}

/** Multiples of 1, 2 or 5 times a power of ten, about `count` of them, from `low` to `high`. */
function roundNumbers(low, high, count) {
  const rough = Math.max((high - low) / count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const numbers = [];
  for (let n = Math.ceil(low / step) * step; n <= high; n += step) numbers.push(n);
  return numbers;
}

/** The index of the first item that passes a test which all later ones pass too. */
function firstWhere(items, test) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}
