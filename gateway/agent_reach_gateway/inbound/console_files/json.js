// Users' JSON is handled as text. JSON.parse would round big integers, turn 1.0 into 1, and move
// keys that look like numbers.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const USERS_VALUES = new Set(['"payload"', '"result"', '"input_schema"', '"output_schema"']);
// These would be invisible, or reorder the text around them.
const DECEPTIVE = /[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/g;

const opens = (token) => token === "{" || token === "[";
const closes = (token) => token === "}" || token === "]";

/** A response of the gateway. Payloads, results and schemas come back as JSON text. */
export function parse(text) {
  const tokens = text.match(TOKEN);
  const kept = [];
  for (let at = 0; at < tokens.length;) {
    const start = at++;
    if (tokens[start - 1] === ":" && USERS_VALUES.has(tokens[start - 2])) {
      for (let depth = opens(tokens[start]); depth && at < tokens.length; at++) {
        depth += opens(tokens[at]) - closes(tokens[at]);
      }
      kept.push(JSON.stringify(tokens.slice(start, at).join("")));
    } else {
      kept.push(tokens[start]);
    }
  }
  return JSON.parse(kept.join(""));
}

export function indent(text) {
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(depth);
  const pieces = text.match(TOKEN).map((token, at, tokens) => {
    depth += opens(token) - closes(token);
    if (opens(token)) return closes(tokens[at + 1]) ? token : token + newLine();
    if (closes(token)) return opens(tokens[at - 1]) ? token : newLine() + token;
    if (token === ",") return token + newLine();
    return token === ":" ? ": " : token;
  });
  const escaped = (mark) => "\\u" + mark.charCodeAt(0).toString(16);
  return pieces.join("").replace(DECEPTIVE, escaped);
}

/** An object of `fields`, with the JSON that a person typed as its member `name`. */
export function withTyped(fields, name, typed) {
  const text = typed.trim();
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`The ${name} is not JSON: ${error.message}. Text goes in "straight quotes".`);
  }
  const others = JSON.stringify(fields).slice(1, -1);
  return `{${others}${others && ","}"${name}":${text}}`;
}
