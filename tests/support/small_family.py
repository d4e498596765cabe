"""Registers families with few training members, so that PD-VF's population consists of only a few runs."""

import gymnasium as gym

from sb3_robust.envs.families.spaceship import SpaceshipEnv
from sb3_robust.families import ActuatorFaultFamily, EnvFamily


class SmallSpaceshipEnv(SpaceshipEnv):
    def __init__(self, split="train", member=None):
        super().__init__()
        settings = [{"degrees": degrees} for degrees in (0, 72, 144, 216, 288)]
        self.family = EnvFamily(settings[:3], settings[3:], split, member)


def make_inverted_motor_env(**kwargs):
    train = [{"gains": [1]}, {"gains": [-1]}]
    return ActuatorFaultFamily(gym.make("InvertedPendulum-v5").unwrapped, train, [{"gains": [0.5]}], **kwargs)


gym.register("SmallSpaceship-v0", SmallSpaceshipEnv)
gym.register("InvertedMotor-v0", make_inverted_motor_env, max_episode_steps=20)
