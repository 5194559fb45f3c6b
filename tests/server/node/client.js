// What an application does with node-postgres. test_pg_clients.py runs it on an empty branch.

import assert from "node:assert/strict";
import pg from "pg";
import Cursor from "pg-cursor";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, max: 3 });
await pool.query(`create table leads (
  id serial primary key, name text unique, hot boolean, data jsonb, seen timestamptz, photo bytea)`);

const ann = {
  name: "Ann ✓",
  hot: true,
  data: { tags: ["a"] },
  seen: new Date("2026-03-01T09:30:00.250Z"),
  photo: Buffer.from([0, 255]),
};
const insert = `insert into leads (name, hot, data, seen, photo) values ($1, $2, $3, $4, $5)
  returning *`;
assert.deepEqual((await pool.query(insert, Object.values(ann))).rows, [{ id: 1, ...ann }]);
await assert.rejects(pool.query(insert, Object.values(ann)), { code: "23505" });

const add = (name) => ({ name: "add", text: "insert into leads (name) values ($1)", values: [name] });
await Promise.all(["b", "c", "d", "e"].map((name) => pool.query(add(name))));
const some = await pool.query("select name from leads where name = any($1) order by 1", [["c", "e"]]);
assert.deepEqual(some.rows, [{ name: "c" }, { name: "e" }]);

const client = await pool.connect();
await client.query("begin");
assert.equal((await client.query("delete from leads")).rowCount, 5);
await client.query("rollback");

const cursor = client.query(new Cursor("select id from leads where id > $1", [0]));
const pages = [await cursor.read(3), await cursor.read(3), await cursor.read(3)];
assert.deepEqual(pages.map((page) => page.length), [3, 2, 0]);
await cursor.close();

const both = await client.query("select 1 as a; select count(*) from leads");
assert.deepEqual(both.map((result) => result.rows), [[{ a: 1 }], [{ count: "5" }]]);
client.release();
await pool.end();
console.log("done");
