# The same belt when loads catch. Nothing reports the moment that one sticks: that step has no output.
initial: idle
transitions:
  - {from: idle, to: moving, output: start}
  - {from: moving, to: moving, output: tick, p: 0.5}
  - {from: moving, to: docked, output: arrive, p: 0.15}
  - {from: moving, to: stuck, p: 0.35}
  - {from: stuck, to: stuck, output: tick, p: 0.4}
  - {from: stuck, to: idle, output: abort, p: 0.6}
  - {from: docked, to: idle, output: release}
