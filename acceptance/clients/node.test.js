// The Node clients. test_libraries.py runs this with OPENAI_BASE_URL and OPENAI_API_KEY set.
import assert from "node:assert/strict";
import { test } from "node:test";

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, tool } from "ai";
import OpenAI from "openai";
import { zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const { OPENAI_BASE_URL: baseURL, OPENAI_API_KEY: apiKey } = process.env;
assert.match(baseURL, /^http:\/\/127\.0\.0\.1:/);
const client = new OpenAI({ baseURL, apiKey, maxRetries: 0 });
const model = "HuggingFaceTB/SmolLM2-135M-Instruct";
const messages = [{ role: "user", content: "What is the weather in Oslo?" }];
const Weather = z.object({ city: z.enum(["Oslo", "Rome"]), degrees: z.int() });

test("a chat is the same whole and streamed", async () => {
  const request = { model, messages, temperature: 0, max_completion_tokens: 16 };
  const whole = await client.chat.completions.create(request);
  assert.equal(await client.chat.completions.stream(request).finalContent(), whole.choices[0].message.content);
});

test("parse returns the schema's type", async () => {
  const response_format = zodResponseFormat(Weather, "weather");
  const reply = await client.chat.completions.parse({ model, messages, temperature: 0, response_format });
  Weather.parse(reply.choices[0].message.parsed);
});

test("a streamed response is parsed", async () => {
  const text = { format: zodTextFormat(Weather, "weather") };
  const response = await client.responses.stream({ model, input: messages, temperature: 0, text }).finalResponse();
  Weather.parse(response.output_parsed);
});

test("embeddings are decoded", async () => {
  const { data } = await client.embeddings.create({ model: "sentence-transformers/all-MiniLM-L6-v2", input: "Oslo" });
  assert.ok(Math.abs(Math.hypot(...data[0].embedding) - 1) < 1e-5);
});

test("the AI SDK calls a tool", async () => {
  const { toolResults } = await generateText({
    model: createOpenAICompatible({ name: "tealight", baseURL, apiKey })(model),
    messages,
    temperature: 0,
    tools: { report: tool({ inputSchema: Weather, execute: () => "saved" }) },
    toolChoice: { type: "tool", toolName: "report" },
  });
  assert.equal(toolResults[0].output, "saved");
});
