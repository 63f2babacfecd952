// An agent on the Claude Agent SDK that saves no session. Its arguments are the SDK's path and the prompt.

const { query } = await import(process.argv[2]);
const options = { persistSession: false, allowedTools: ["Bash", "Write"], permissionMode: "acceptEdits" };
for await (const message of query({ prompt: process.argv[3], options })) {
  if (message.type === "result") console.log(message.result);
}
