# What is uncertain about the quadruped. See docs/reference/perturbation-config.md.
version: 1

parameters:
  friction: [0.5, 1.25]
  "mass:*_thigh": [0.9, 1.1]
  "mass:*_shank": [0.9, 1.1]
  "mass:trunk": {range: [-0.2, 0.5], operation: add}  # A payload, in kg
  "com:trunk": {range: [-0.015, 0.015], operation: add}  # m
  "gain:*": [0.9, 1.1]
  kp: [0.8, 1.2]
  kd: {range: [0.5, 2.0], distribution: log_uniform}
  frictionloss: [0.5, 1.5]
  "joint_offset:*": {range: [-0.02, 0.02], operation: add, distribution: normal}  # rad

# The command (25:27) and the previous action (27:35) are not sensors.
sensors:
  velocity_estimate: {indices: "0:3", noise: 0.06}  # m/s
  gyro: {indices: "3:6", noise: 0.05, bias: 0.02, distribution: gaussian}  # rad/s
  gravity_direction: {indices: "6:9", noise: 0.03, bias: 0.02}  # rad
  encoders: {indices: "9:17", noise: 0.01}  # rad
  joint_velocities: {indices: "17:25", noise: 1.0, scale: 0.1}  # rad/s

latency:
  action: {seconds: [0.005, 0.02]}
  sensor: {seconds: [0.0, 0.01]}

pushes: {body: trunk, force: 14, duration: 0.1, interval: 5}

info: [velocity_error, yaw_rate_error]
