"""Training MEDIRL's reward by maximum-entropy inverse reinforcement learning."""
