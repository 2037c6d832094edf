"""The product beside plain baselines, timed in one run. See docs/performance.md."""
