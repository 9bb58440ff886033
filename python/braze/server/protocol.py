"""The requests' bodies. A field that isn't here is refused, since it might have changed the answer."""

from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

MOST_CHOICES = 128  # for a prompt
MOST_TEXTS = 2048  # or prompts
MOST_BIASES = 1024
MOST_LOGPROBS = 20
MOST_STOPS = 32
MOST_TOOLS = 256

Json: TypeAlias = dict[str, Any]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Ids = Annotated[list[Count], Field(fail_fast=True)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Stop = Annotated[str, Field(min_length=1, max_length=256)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]
Texts = Annotated[
    str
    | Annotated[Ids, Field(min_length=1)]
    | Annotated[list[str], Field(min_length=1, max_length=MOST_TEXTS, fail_fast=True)]
    | Annotated[list[Ids], Field(min_length=1, max_length=MOST_TEXTS, fail_fast=True)],
    Field(union_mode="left_to_right"),
]
BiasedId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]


class StopRule(NamedTuple):
    strings: list[str]
    min_tokens: int = 0  # within which none counts


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        """Clients send null for what they leave unset, in fields of every version of the API."""
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class ForModel(Body):
    model: str | None = None


class StreamOptions(Body):
    include_usage: bool = False
    continuous_usage_stats: bool = False
    include_obfuscation: Literal[False] = False


class JsonSchema(Body):
    name: str = ""
    description: str = ""
    schema_: Json = Field({"type": "object"}, alias="schema")
    strict: bool = False


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class Generating(ForModel):
    max_tokens: Count | None = None
    min_tokens: Count = 0
    n: int = Field(1, ge=1, le=MOST_CHOICES)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    repetition_penalty: float | None = Field(None, gt=0)
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: dict[BiasedId, Annotated[float, Field(ge=-100, le=100)]] = Field({}, max_length=MOST_BIASES)
    stop: Stop | Annotated[list[Stop], Field(max_length=MOST_STOPS)] = []
    stop_token_ids: Ids = Field([], max_length=MOST_STOPS)
    ignore_eos: bool = False
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    cache_salt: str = Field("", max_length=1024)

    # These change no answer.
    user: str = ""
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    prompt_cache_retention: str = ""
    service_tier: str = ""
    metadata: Json = {}
    store: bool = False

    def stop_rule(self) -> StopRule:
        return StopRule([self.stop] if isinstance(self.stop, str) else self.stop, self.min_tokens)


class CompletionRequest(Generating):
    prompt: Texts
    logprobs: int | None = Field(None, ge=0, le=MOST_LOGPROBS)
    echo: bool = False
    add_special_tokens: bool = True
    best_of: int | None = None
    suffix: Literal[""] = ""


class TextPart(Body):
    type: Literal["text"]
    text: str

    @model_validator(mode="before")
    @classmethod
    def _is_text(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("type", "text") != "text":
            raise PydanticCustomError("not_text", "Braze runs text models only, and takes no image, sound or file")
        return data


class FunctionCall(Body):
    name: str
    arguments: str
    parsed_arguments: Any = None  # OpenAI's client adds this, and the others that have no effect below


class ToolCall(Body):
    id: str
    type: Literal["function"] = "function"
    function: FunctionCall
    index: int = 0


class Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[TextPart], Field(fail_fast=True)] = ""
    name: str | None = None
    tool_calls: list[ToolCall] = Field([], fail_fast=True)
    tool_call_id: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    annotations: list[Any] = []
    parsed: Any = None


class Function(Body):
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class Tool(Body):
    type: Literal["function"]
    function: Function


class FunctionName(Body):
    name: str


class NamedTool(Body):
    type: Literal["function"]
    function: FunctionName


class Conversation(Body):
    messages: list[Message] = Field(min_length=1, fail_fast=True)
    tools: list[Tool] = Field([], max_length=MOST_TOOLS, fail_fast=True)
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    chat_template_kwargs: Json = {}
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None


class ChatRequest(Generating, Conversation):
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MOST_LOGPROBS)
    parallel_tool_calls: bool = True
    modalities: list[Literal["text"]] = Field([], fail_fast=True)


class TokenizeText(ForModel):
    prompt: str
    add_special_tokens: bool = True


class TokenizeChat(ForModel, Conversation):
    pass


class DetokenizeRequest(ForModel):
    tokens: Ids


class Encoding(ForModel):
    truncate_prompt_tokens: Literal[-1] | Annotated[int, Field(ge=1)] | None = None  # -1 is the model's limit
    prompt_name: str | None = None
    user: str = ""  # changes no answer


class EmbeddingRequest(Encoding):
    input: Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


class RerankRequest(Encoding):
    query: str
    documents: list[str] = Field(min_length=1, max_length=MOST_TEXTS, fail_fast=True)
    top_n: Count = 0  # all
    use_activation: bool = True
