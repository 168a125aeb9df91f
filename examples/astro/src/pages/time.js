// The edge keeps this answer for a minute, so the function runs once in that time.
export const GET = () =>
  Response.json({ renderedAt: Date.now() }, { headers: { "cdn-cache-control": "max-age=60" } });
