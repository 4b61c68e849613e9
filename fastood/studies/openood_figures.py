from fastood.studies.published import leaderboard as published

__all__ = ["published"]
