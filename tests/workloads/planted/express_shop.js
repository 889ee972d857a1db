// An Express service with one wasteful handler. It prints its port, and then "ready".
const express = require('express');

const catalog = Array.from({ length: 2000 }, (_, id) => ({ id, name: `item ${id}`, price: id % 97 }));
const app = express();

app.get('/health', function health(request, response) {
  response.json({ ok: true });
});

app.get('/items/:id', function showItem(request, response) {
  response.json(catalog[Number(request.params.id)]);
});

app.get('/search', function search(request, response) {
  const all = [];
  for (const { id, name, price } of catalog) all.push({ id, name, price, tags: [id, price] }); // the culprit
  response.json(all.find((item) => item.name === request.query.name));
});

const server = app.listen(0, '127.0.0.1', () => {
  console.log(`${JSON.stringify({ port: server.address().port })}\nready`);
});
