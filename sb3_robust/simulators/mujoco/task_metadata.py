"""Metadata for Gymnasium's MuJoCo tasks: the state variables that define the goal or the reward."""

from typing import NamedTuple

from gymnasium.envs.mujoco import (
    ant_v4,
    ant_v5,
    half_cheetah_v4,
    half_cheetah_v5,
    hopper_v4,
    hopper_v5,
    humanoid_v4,
    humanoid_v5,
    humanoidstandup_v4,
    humanoidstandup_v5,
    inverted_double_pendulum_v4,
    inverted_double_pendulum_v5,
    inverted_pendulum_v4,
    inverted_pendulum_v5,
    pusher_v4,
    pusher_v5,
    reacher_v4,
    reacher_v5,
    swimmer_v4,
    swimmer_v5,
    walker2d_v4,
    walker2d_v5,
)

from sb3_robust.simulators.mujoco.access import MujocoHost


class TaskMetadata(NamedTuple):
    #: Indices of ``qpos`` that process noise must not change: goals, and positions that the reward depends on.
    fixed_positions: tuple[int, ...] = ()
    #: The name of the body that only visualizes the goal position. :func:`get_named_bodies` excludes it.
    goal_body: str | None = None


#: All of Gymnasium's MuJoCo tasks.
GYMNASIUM_TASKS: dict[type, TaskMetadata] = {
    env_class: metadata
    for *env_classes, metadata in (
        (ant_v4.AntEnv, ant_v5.AntEnv, TaskMetadata((0, 1))),
        (half_cheetah_v4.HalfCheetahEnv, half_cheetah_v5.HalfCheetahEnv, TaskMetadata((0,))),
        (hopper_v4.HopperEnv, hopper_v5.HopperEnv, TaskMetadata((0,))),
        (humanoid_v4.HumanoidEnv, humanoid_v5.HumanoidEnv, TaskMetadata((0, 1))),
        (humanoidstandup_v4.HumanoidStandupEnv, humanoidstandup_v5.HumanoidStandupEnv, TaskMetadata((0, 1, 2))),
        (
            inverted_double_pendulum_v4.InvertedDoublePendulumEnv,
            inverted_double_pendulum_v5.InvertedDoublePendulumEnv,
            TaskMetadata(),
        ),
        (inverted_pendulum_v4.InvertedPendulumEnv, inverted_pendulum_v5.InvertedPendulumEnv, TaskMetadata()),
        (pusher_v4.PusherEnv, pusher_v5.PusherEnv, TaskMetadata((7, 8, 9, 10), goal_body="goal")),
        (reacher_v4.ReacherEnv, reacher_v5.ReacherEnv, TaskMetadata((2, 3), goal_body="target")),
        (swimmer_v4.SwimmerEnv, swimmer_v5.SwimmerEnv, TaskMetadata((0, 1))),
        (walker2d_v4.Walker2dEnv, walker2d_v5.Walker2dEnv, TaskMetadata((0,))),
    )
    for env_class in env_classes
}


def get_task_metadata(env: MujocoHost) -> TaskMetadata:
    """Return the ``GYMNASIUM_TASKS`` entry for the class of ``env`` or a base class, or else ``TaskMetadata()``."""
    return next((GYMNASIUM_TASKS[cls] for cls in type(env).__mro__ if cls in GYMNASIUM_TASKS), TaskMetadata())


def get_named_bodies(env: MujocoHost) -> dict[str, int]:
    """
    Map the name of each robot body in ``env.model`` to its id.

    An unnamed body, such as Ant's foot, uses the name of its first geom.
    """
    model, goal_body, body_ids = env.model, get_task_metadata(env).goal_body, {}
    for body_id in range(1, model.nbody):
        has_geom = model.body_geomnum[body_id] > 0
        name = model.body(body_id).name or (model.geom(model.body_geomadr[body_id]).name if has_geom else "")
        if name not in ("", goal_body) and model.body_mocapid[body_id] < 0:
            body_ids[name] = body_id
    return body_ids
