"""A seven-joint arm that tracks a moving target, based on Mao et al. (2019)."""

from functools import partial
from typing import Any, ClassVar

import mujoco
import numpy as np
from gymnasium.envs.mujoco.pusher_v5 import DEFAULT_CAMERA_CONFIG
from gymnasium.utils import EzPickle

from sb3_robust.common.validation import check_number
from sb3_robust.envs.base import (
    InputDrivenEnv,
    TaskState,
    TaskStepResult,
    advance_input_index,
    create_unbounded_box,
    get_current_inputs,
    get_single_env_info,
)
from sb3_robust.envs.edited_model import EditedModelEnv
from sb3_robust.envs.input_driven.random_walk import compute_clipped_walk
from sb3_robust.inputs import GeneratedProcess
from sb3_robust.simulators import SINGLE_ENV_INDEX
from sb3_robust.simulators.batching import StepResult

_N_STEPS = 1000
#: The range of the target's position along x, y and z.
_TARGET_BOUNDS = ((-0.1, 0.4), (-0.2, 0.2), (-0.5, 0.5))


class ArmTrackingEnv(InputDrivenEnv, EditedModelEnv, EzPickle):
    """
    The arm of Pusher-v5. The reward is the negative squared distance from the end effector to a target.

    The input is the target's random walk. The observation is the joint angles, the joint velocities and the position
    of the end effector.

    :param target_step: The standard deviation of the target's displacement per step along each axis, in meters.
    :param observe_input: Whether to append the offset from the end effector to the next step's target position to the
        observation.
    :param split: Whether to sample the ``"train"`` or the ``"test"`` sequences.
    :param kwargs: Arguments of Gymnasium's ``MujocoEnv``, such as ``render_mode``.
    """

    metadata: ClassVar = {"render_modes": ["human", "rgb_array", "depth_array", "rgbd_tuple"], "render_fps": 20}  # type: ignore[misc]

    def __init__(
        self, target_step: float = 0.1, observe_input: bool = True, split: str = "train", **kwargs: Any
    ) -> None:
        EzPickle.__init__(self, target_step, observe_input, split, **kwargs)
        EditedModelEnv.__init__(self, "pusher_v5.xml", 5, None, default_camera_config=DEFAULT_CAMERA_CONFIG, **kwargs)
        self._end_effector_id = self.model.body("tips_arm").id
        targets = GeneratedProcess(partial(_sample_targets, check_number("target_step", target_step)))
        self._init_input_process(targets, observe_input, split)
        self.observation_space = create_unbounded_box(len(self._get_obs()))

    def edit_model(self, spec: mujoco.MjSpec) -> None:
        for unused_element in (spec.body("object"), spec.body("goal"), spec.geom("table")):
            spec.delete(unused_element)
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
        marker = spec.worldbody.add_body(name="target", mocap=True)
        marker.add_geom(type=mujoco.mjtGeom.mjGEOM_SPHERE, size=[0.03, 0, 0], rgba=[1, 0, 0, 1])

    def reset_model(self) -> np.ndarray:
        self.data.mocap_pos[:] = self.state.inputs[0, 0]
        self.set_state(self.init_qpos, self.np_random.uniform(-0.005, 0.005, self.model.nv))
        return self._get_obs()

    def step(self, action: np.ndarray) -> StepResult:
        self.do_simulation(action, self.frame_skip)
        rewards, _, info = self.compute_step_result(
            self.state, SINGLE_ENV_INDEX, self.data.xpos[None], self.data.mocap_pos[None]
        )
        if self.render_mode == "human":
            self.render()
        return self._get_obs(), float(rewards[0]), False, False, get_single_env_info(info)

    def _get_obs(self) -> np.ndarray:
        data = self.data
        return self.get_observations(self.state, SINGLE_ENV_INDEX, data.qpos[None], data.qvel[None], data.xpos[None])[0]

    def compute_step_result(
        self, state: TaskState, env_indices: np.ndarray, xpos: np.ndarray, mocap_pos: np.ndarray
    ) -> TaskStepResult:
        """
        Compute the rewards from ``xpos``, advance ``state.input_index``, and write the new targets to ``mocap_pos``.
        """
        costs = np.square(xpos[env_indices, self._end_effector_id] - get_current_inputs(state, env_indices)).sum(axis=1)
        info = advance_input_index(state, env_indices)
        mocap_pos[env_indices, 0] = get_current_inputs(state, env_indices)
        return TaskStepResult(-costs, np.zeros(len(env_indices), dtype=bool), info)

    def get_observations(
        self, state: TaskState, env_indices: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, xpos: np.ndarray
    ) -> np.ndarray:
        """Return the observations of the envs at ``env_indices``."""
        end_effector_positions = xpos[env_indices, self._end_effector_id]
        columns = [qpos[env_indices], qvel[env_indices], end_effector_positions]
        if self._observe_input:
            columns.append(get_current_inputs(state, env_indices) - end_effector_positions)
        return np.concatenate(columns, axis=1)


def _sample_targets(step_std: float, rng: np.random.Generator) -> np.ndarray:
    return np.transpose(
        [
            compute_clipped_walk(rng.uniform(low, high), rng.normal(0.0, step_std, _N_STEPS), low, high)
            for low, high in _TARGET_BOUNDS
        ]
    )
