// Gives three quarters of its time to `heavy` and one to `light`, and says what it measured.
"use strict";

function heavy(turns) {
  let state = 1;
  for (let turn = 0; turn < turns; turn++) state = (state * 31 + turn) | 0;
  return state;
}

function light(turns) {
  let state = 2;
  for (let turn = 0; turn < turns; turn++) state = (state * 31 + turn) | 0;
  return state;
}

function cpuNs() {
  const { user, system } = process.cpuUsage();
  return 1000 * (user + system);
}

function main() {
  let heavyNs = 0;
  let lightNs = 0;
  while (heavyNs + lightNs < 3e9) {
    const turns = 1e6 + Math.floor(Math.random() * 1e6);
    const start = cpuNs();
    globalThis.sink = heavy(3 * turns);
    const middle = cpuNs();
    globalThis.sink = light(turns);
    heavyNs += middle - start;
    lightNs += cpuNs() - middle;
  }
  console.log(`heavy_ns ${heavyNs}\nlight_ns ${lightNs}`);
}

main();
