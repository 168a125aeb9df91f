// Answers /hello. Each file in this folder is an edge function, and its `config` says where it runs.
export default (request: Request) => {
  const name = new URL(request.url).searchParams.get("name") ?? "world";
  console.log(`Greeting ${name}`);
  return new Response(`Hello, ${name}!\n`);
};

export const config = { path: "/hello" };
