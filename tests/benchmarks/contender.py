"""rai in the benchmark, used as its guide would have it."""

import rai


def options(url, tools):
    # The tools are independent, which a plain function has to say.
    tools = [rai.tool(tool, parallel=True) for tool in tools]
    return {"base_url": f"{url}/v1", "api_key": "x", "tools": tools, "max_tool_rounds": 100}


def run(url, tools):
    client = rai.Client("openai-chat:gpt-4o", **options(url, tools))
    return lambda prompt: client.generate(prompt).text


def stream(url, tools):
    client = rai.Client("openai-chat:gpt-4o", **options(url, tools))

    def call(prompt):
        with client.stream(prompt) as events:
            yield from events.text()

    return call


def run_async(url, tools, transport=None):
    client = rai.AsyncClient("openai-chat:gpt-4o", transport=transport, **options(url, tools))

    async def call(prompt):
        return (await client.generate(prompt)).text

    return call


def stream_async(url, tools, transport=None):
    client = rai.AsyncClient("openai-chat:gpt-4o", transport=transport, **options(url, tools))

    async def call(prompt):
        async with client.stream(prompt) as events:
            async for text in events.text():
                yield text

    return call
