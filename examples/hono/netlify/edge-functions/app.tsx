/** @jsxImportSource hono/jsx */
import type { Config } from "@netlify/edge-functions";
import { Hono } from "hono";
import { cors } from "hono/cors";
import { handle } from "hono/netlify";

const MOONS = new Map([
  ["earth", ["Moon"]],
  ["mars", ["Phobos", "Deimos"]],
  ["venus", []],
]);

const app = new Hono();

app.get("/", (c) =>
  c.html(
    <html lang="en">
      <title>Moons</title>
      <link rel="stylesheet" href="/style.css" />
      <h1>Moons</h1>
      <ul>
        {[...MOONS.keys()].map((planet) => (
          <li key={planet}>
            <a href={`/api/moons/${planet}`}>{planet}</a>
          </li>
        ))}
      </ul>
    </html>,
  ));

app.use("/api/*", cors());
app.get("/api/moons/:planet", (c) => {
  const planet = c.req.param("planet");
  const moons = MOONS.get(planet);
  return moons ? c.json({ planet, moons }) : c.json({ error: `no planet ${planet}` }, 404);
});

export default handle(app);

// All else is static, and wakes no instance.
export const config: Config = { path: ["/", "/api/*"] };
