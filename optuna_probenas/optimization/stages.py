"""The keys under which a trial stores the duration of each stage of its evaluation."""

BUILD_STAGE = "building"
EXPORT_STAGE = "export"
BENCHMARK_STAGE = "timing"
SCORE_STAGE = "probes"
