"""What /metrics shows. Routers and dashboards know vLLM's names, so a figure that it has too goes by the same."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_SECONDS = [step * 10.0**power for power in range(-3, 3) for step in (1, 1.5, 2.5, 4, 6)]


class Metrics(Collector):
    def __init__(self, name: str, counters: Callable[[], Mapping[str, int]]) -> None:
        """`counters` gives those of `Model.generation_counters` that the model has."""
        self._counters, self._name, self._registry = counters, name, CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

        def seconds(metric: str, meaning: str) -> Histogram:
            return Histogram(metric, meaning, ["model_name"], registry=self._registry, buckets=_SECONDS).labels(name)

        def count(metric: str, meaning: str, *labels: str) -> Counter:
            return Counter(metric, meaning, ["model_name", *labels], registry=self._registry)

        self.first_token = seconds("vllm:time_to_first_token_seconds", "From a request's arrival to its first token")
        self.between_tokens = seconds("vllm:inter_token_latency_seconds", "From a token to the next")
        self.whole_request = seconds("vllm:e2e_request_latency_seconds", "From a request's arrival to its end")
        self.prompt_tokens = count("vllm:prompt_tokens", "In prompts, cached or not").labels(name)
        self.new_tokens = count("vllm:generation_tokens", "Generated").labels(name)
        self._endings = count("vllm:request_success", "Sequences that have ended", "finished_reason")

    def add_ending(self, reason: str) -> None:
        self._endings.labels(self._name, reason).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        now, gauge, counter = defaultdict(int, self._counters()), GaugeMetricFamily, CounterMetricFamily
        usage = max(
            now[f"{pool}_held"] / max(now[pool], now[f"{pool}_held"], 1)
            for pool in ("kv_cache_tokens", "window_tokens")
        )
        hits = now["prompt_tokens_cached"]
        for kind, name, meaning, value in [
            (gauge, "vllm:num_requests_running", "Sequences in the steps", now["requests_running"]),
            (gauge, "vllm:num_requests_waiting", "Sequences in the queue", now["requests_waiting"]),
            (gauge, "vllm:kv_cache_usage_perc", "The pool's share that sequences hold, from 0 to 1", usage),
            (counter, "vllm:prefix_cache_queries", "Prompts' tokens", hits + now["prompt_tokens_computed"]),
            (counter, "vllm:prefix_cache_hits", "Prompts' tokens that the prefix cache had", hits),
            (counter, "vllm:num_preemptions", "Times that a sequence lost its pages", now["preemptions"]),
            (counter, "vllm:spec_decode_num_draft_tokens", "Drafted", now["tokens_drafted"]),
            (counter, "vllm:spec_decode_num_accepted_tokens", "Drafted, and right", now["tokens_accepted"]),
            (counter, "braze:steps", "Forward passes", now["steps"]),
        ]:
            family = kind(name, meaning, labels=["model_name"])
            family.add_metric([self._name], value)
            yield family
        pool = gauge("vllm:cache_config_info", "The pool's pages", labels=["block_size", "num_gpu_blocks"])
        pool.add_metric([str(now["page_tokens"]), str(now["kv_cache_tokens"] // max(now["page_tokens"], 1))], 1)
        yield pool
