import java.sql.DriverManager;

/** Prints who each JDBC URL logs in as. */
public class Login {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) {
            try (var connection = DriverManager.getConnection(url)) {
                var rows = connection.createStatement().executeQuery("SELECT session_user");
                rows.next();
                System.out.println(rows.getString(1));
            }
        }
    }
}
