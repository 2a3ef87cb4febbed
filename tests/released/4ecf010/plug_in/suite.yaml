targets:
  mine: {engine: my, options: {boards: 1}}
  absent: {engine: my, options: {boards: 0}}
