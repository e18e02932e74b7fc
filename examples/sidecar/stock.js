// A service that knows nothing of Agent-Reach. With `reach dev` running:
//   node stock.js &
//   reach sidecar stock --upstream http://127.0.0.1:3000 --capability stock.take=/take
const http = require("node:http");
const { json } = require("node:stream/consumers");

const stock = new Map([["keyboard", 5], ["mouse", 20]]);

async function take(request) {
  const { item, count } = await json(request);
  if (!stock.has(item) || !Number.isInteger(count) || count < 1) throw new Error("bad order");
  if (count > stock.get(item)) return [409, { error: `only ${stock.get(item)} left` }];
  stock.set(item, stock.get(item) - count);
  return [200, { item, left: stock.get(item) }];
}

http
  .createServer(async (request, response) => {
    const [status, body] =
      request.method === "POST" && request.url === "/take"
        ? await take(request).catch((error) => [400, { error: error.message }])
        : [404, { error: "POST to /take" }];
    response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
  })
  .listen(process.env.PORT ?? 3000, "127.0.0.1");
