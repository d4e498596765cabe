# The set "Hopper 2" of M2TD3 (Tanabe et al., 2022): a floor friction and a torso mass, each from 0.1 to 3.
version: 1
parameters:
  # A contact has the larger coefficient of its two geoms, and that of the foot is 2.
  "friction:foot": {range: [2.0, 3.0], operation: set}
  # The nominal mass is 3.665 kg. Like M2TD3's edit, add leaves the inertia unchanged.
  "mass:torso": {range: [-3.565, -0.665], operation: add}
