"""Print what a run cost. Needs the `cost` extra.

    RAI_MODEL=anthropic:claude-haiku-5-5 python examples/cost.py

Without RAI_MODEL it uses a scripted model, which has no price.
"""

import os

import rai
from rai.testing import ScriptedModel, call


@rai.tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return "sunny, 21 C"


def main(client: rai.Client) -> None:
    response = client.generate("What is the weather in Paris?", tools=[get_weather])
    print(response.text)
    for number, usage in enumerate(response.usage_by_request, 1):
        print(f"Request {number}: {usage.input_tokens} tokens in, {usage.output_tokens} out")
    if response.cost is None:
        print(f"No price is known for {response.provider}:{response.model}.")
    else:
        print(f"Cost: ${response.cost:.6f}")


if __name__ == "__main__":
    script = ScriptedModel([call("get_weather", city="Paris"), "It is sunny in Paris."])
    main(rai.Client(os.environ.get("RAI_MODEL") or script))
