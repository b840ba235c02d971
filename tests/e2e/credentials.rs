//! Every way in which OMP gets a key works inside the jail, and the key stays hidden.

use omp_acp_tests::*;

const OTHER_KEY: &str = "other-key-91b7d3e05a6c";

/// The model repeats the key that it was sent, which the editor must not see.
fn assert_key_is_used_and_hidden(world: &World, editor: &Editor) {
    world.model.on(
        "echo",
        [Reply::from(|request| {
            Reply::text(request["authorization"].as_str().unwrap())
        })],
    );
    let turn = editor.prompt(&editor.new_thread(), "echo");
    assert_eq!(world.last_request()["authorization"], format!("Bearer {OTHER_KEY}"));
    assert_eq!(turn.text(), "Bearer [redacted]");
}

#[test]
fn a_key_from_the_editors_environment_reaches_its_runtime_and_no_other() {
    let world = World::new();
    world.edit_models(KEY, "DEMO_CREDENTIAL");
    let daemon = world.daemon(&[]);
    let mut shim = daemon.shim();
    shim.env("DEMO_CREDENTIAL", OTHER_KEY)
        .env("OMP_ACP_RUNTIME_COMMAND", "not-from-a-client");
    assert_key_is_used_and_hidden(&world, &Editor::spawn(&mut shim, &world.project).initialized(json!({})));
    let guest = daemon.guest();
    guest.prompt(&guest.new_thread(), "hello");
    assert_lacks!(world.last_request()["authorization"], OTHER_KEY);
}

#[test]
fn a_key_from_the_users_dotenv_works() {
    let world = World::new();
    world.edit_models(KEY, "DEMO_CREDENTIAL");
    world.write(
        world.agent.join(".env"),
        &format!("# keys\r\n\r\nDEMO_CREDENTIAL=\"{OTHER_KEY}\"\r\n"),
    );
    let daemon = world.daemon(&[]);
    assert_key_is_used_and_hidden(&world, &daemon.editor());
}

#[test]
fn a_key_from_a_command_works_and_the_command_is_never_the_projects() {
    let world = World::new();
    world.edit_models(KEY, "\"!sh ./print-key\"");
    world.write("../print-key", &format!("echo {OTHER_KEY}"));
    world.write("print-key", "echo from-the-project");
    let daemon = world.daemon(&[]);
    assert_key_is_used_and_hidden(&world, &daemon.editor());
}

#[test]
fn an_expired_login_is_refreshed_and_stored() {
    let world = World::new();
    // Only the provider's token endpoint is scripted: the store, the expiry and the refresh are OMP's.
    let token_endpoint = format!(
        "const real = fetch; globalThis.fetch = Object.assign((url, options) => String(url.url ?? url).includes('oauth/token')\n\
         ? Promise.resolve(Response.json({{access_token: '{OTHER_KEY}', refresh_token: 'second-refresh', expires_in: 36000}}))\n\
         : real(url, options), real);"
    );
    world.terminal_turn(&["make the database"]);
    let database = rusqlite::Connection::open(world.agent.join("agent.db")).unwrap();
    let login = json!({"access": "expired-access", "refresh": "first-refresh", "expires": 1});
    database
        .execute(
            "INSERT INTO auth_credentials (provider, credential_type, data) VALUES ('anthropic', 'oauth', ?1)",
            [login.to_string()],
        )
        .unwrap();
    drop(database);
    world.edit_models(&format!("apiKey: {KEY}"), "auth: oauth");
    world.edit_models("  demo:", "  anthropic:");
    world.write(
        world.agent.join("config.yml"),
        &world
            .read(world.agent.join("config.yml"))
            .unwrap()
            .replace("demo/", "anthropic/"),
    );

    let daemon = world.daemon_tampered(&token_endpoint, &[]);
    assert_key_is_used_and_hidden(&world, &daemon.editor());
    let database = rusqlite::Connection::open(world.agent.join("agent.db")).unwrap();
    let stored: String = database
        .query_row("SELECT data FROM auth_credentials", [], |row| row.get(0))
        .unwrap();
    assert_has!(stored, "second-refresh");
}
