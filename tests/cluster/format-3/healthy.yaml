# A belt that starts, ticks along, and delivers its load. One trip in twenty is aborted.
initial: idle
transitions:
  - {from: idle, to: moving, output: start}
  - {from: moving, to: moving, output: tick, p: 0.6}
  - {from: moving, to: docked, output: arrive, p: 0.38}
  - {from: moving, to: idle, output: abort, p: 0.02}
  - {from: docked, to: idle, output: release}
