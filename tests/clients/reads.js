// Prints, as JSON, what node-postgres reads from a URL.
const { Client } = require("pg");
const Cursor = require("pg-cursor");

const ROWS = "SELECT * FROM sale WHERE id > $1 AND note = ANY($2) ORDER BY id";
const TOTALS = `SELECT city, sum(amount), avg(amount) FROM sale JOIN shop ON shop.id = shop
  WHERE sale.id > $1 AND note = ANY($2) GROUP BY city ORDER BY city`;

async function main() {
  const client = new Client({ connectionString: process.argv[2] });
  await client.connect();
  const found = [];
  for (const [name, text] of Object.entries({ ROWS, TOTALS })) {
    const values = [7, ["café", "東京"]];
    for (const query of [{ text, values }, { name, text, values }, { name, text, values: [99, ["it's"]] }]) {
      const { rows, fields, rowCount } = await client.query(query);
      found.push({ rows, rowCount, fields: fields.map((field) => [field.name, field.dataTypeID]) });
    }
    const cursor = client.query(new Cursor(text, values));
    found.push(await cursor.read(2), await cursor.read(30));
    await cursor.close();
  }
  found.push((await client.query("SELECT count(*) FROM sale; SELECT max(day) FROM sale")).map((each) => each.rows));
  found.push(await client.query(ROWS, ["seven", []]).catch((error) => error.code));
  await client.end();
  console.log(JSON.stringify(found));
}

main();
