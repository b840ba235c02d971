"""A whole conversation from the Python ACP SDK. Its arguments are the agent's command. It prints what happened."""

import asyncio
import json
import os
import sys

from acp import spawn_agent_process
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock


def text_block(text):
    return TextContentBlock(type="text", text=text)


class Client:
    def __init__(self):
        self.seen = []
        self.begun = asyncio.Event()

    async def request_permission(self, session_id, tool_call, options, **_):
        self.seen.append(f"permission {tool_call.title}")
        option = next(option for option in options if option.kind == "allow_once")
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=option.option_id))

    async def session_update(self, session_id, update, **_):
        if update.session_update == "user_message_chunk":
            self.seen.append(f"replayed {update.content.text}")
        elif update.session_update == "tool_call_update":
            self.seen.append(f"tool {update.status}")
        elif update.session_update == "agent_message_chunk" and update.content.text == "begun.":
            self.begun.set()


async def main():
    client = Client()
    async with spawn_agent_process(client, *sys.argv[1:], env=dict(os.environ)) as (agent, _):
        await agent.initialize(protocol_version=1)
        thread = (await agent.new_session(cwd=os.getcwd(), mcp_servers=[])).session_id
        client.seen.append((await agent.prompt(session_id=thread, prompt=[text_block("write")])).stop_reason)
        slow = asyncio.create_task(agent.prompt(session_id=thread, prompt=[text_block("slow")]))
        await client.begun.wait()
        await agent.cancel(session_id=thread)
        client.seen.append((await slow).stop_reason)
        await agent.load_session(cwd=os.getcwd(), session_id=thread, mcp_servers=[])
    print(json.dumps(client.seen))


asyncio.run(main())
