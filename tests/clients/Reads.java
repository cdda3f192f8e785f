import java.io.StringWriter;
import java.math.BigDecimal;
import java.sql.*;
import java.time.LocalDate;
import org.postgresql.PGConnection;

/** Prints what pgjdbc reads from each URL, with a line of dashes after each. */
public class Reads {
    static final String ROWS = "SELECT * FROM sale WHERE id > ? AND day < ? AND amount > ? ORDER BY id";
    static final String TOTALS = "SELECT city, sum(amount), avg(amount), max(sold) FROM sale JOIN shop ON shop.id = shop"
        + " WHERE sale.id > ? AND day < ? AND amount > ? GROUP BY city ORDER BY city";

    public static void main(String[] urls) throws Exception {
        for (String url : urls) {
            try (Connection connection = DriverManager.getConnection(url)) {
                read(connection);
            }
            System.out.println("-----");
        }
    }

    static void read(Connection connection) throws Exception {
        try (ResultSet columns = connection.getMetaData().getColumns(null, "public", "sale", "%")) {
            while (columns.next()) {
                for (String key : "COLUMN_NAME DATA_TYPE TYPE_NAME COLUMN_SIZE DECIMAL_DIGITS NULLABLE".split(" ")) {
                    System.out.print(columns.getString(key) + "|");
                }
                System.out.println();
            }
        }
        try (ResultSet tables = connection.getMetaData().getTables(null, "public", "sale", null)) {
            tables.next();
            System.out.println("kind " + tables.getString("TABLE_TYPE"));
        }
        for (int fetchSize : new int[] {0, 2}) {
            connection.setAutoCommit(fetchSize == 0);
            for (String sql : new String[] {ROWS, TOTALS}) {
                try (PreparedStatement statement = connection.prepareStatement(sql)) {
                    statement.setFetchSize(fetchSize);
                    for (int run = 0; run < 7; run++) { // from the fifth on, it is named and its rows are binary
                        statement.setInt(1, run);
                        statement.setObject(2, LocalDate.of(2024, 3, 9));
                        statement.setBigDecimal(3, new BigDecimal("2.5"));
                        print(statement.executeQuery());
                    }
                    statement.setMaxRows(2);
                    print(statement.executeQuery());
                }
            }
        }
        connection.createStatement().execute("CREATE TEMP TABLE kept (shop int, total numeric)");
        String insert = "INSERT INTO kept SELECT shop, sum(amount) FROM sale WHERE id > ? GROUP BY shop";
        try (PreparedStatement statement = connection.prepareStatement(insert)) {
            for (int run = 0; run < 3; run++) {
                statement.setLong(1, run);
                statement.addBatch();
            }
            System.out.println(java.util.Arrays.toString(statement.executeBatch()));
        }
        print(connection.createStatement().executeQuery("TABLE kept ORDER BY 1, 2"));
        StringWriter copied = new StringWriter();
        connection.unwrap(PGConnection.class).getCopyAPI().copyOut("COPY (TABLE sale ORDER BY id) TO STDOUT", copied);
        System.out.print(copied);
        connection.commit();
    }

    static void print(ResultSet rows) throws SQLException {
        ResultSetMetaData shape = rows.getMetaData();
        for (int n = 1; n <= shape.getColumnCount(); n++) {
            System.out.println(shape.getColumnLabel(n) + " " + shape.getColumnTypeName(n) + " " + shape.getScale(n));
        }
        while (rows.next()) {
            for (int n = 1; n <= shape.getColumnCount(); n++) {
                Object value = rows.getObject(n);
                System.out.print((value instanceof byte[] ? java.util.Arrays.toString((byte[]) value) : value) + "|");
            }
            System.out.println();
        }
        rows.close();
    }
}
