//! `pull` and `cache`.

use tokio::io::{AsyncBufReadExt, BufReader};

use super::origin::HUB_ID;
use super::*;

#[tokio::test]
async fn a_pulled_model_is_listed_and_can_be_removed_beside_its_server() {
    let scene = Scene::new().await;
    let pulled = scene.command(&format!("pull {HUB_ID}")).output().await.unwrap();
    assert_says(&String::from_utf8_lossy(&pulled.stderr), &["downloading", "to cache"]);
    scene.succeeds("pull model --precision f32").await;
    for slot in fs::read_dir(scene.path("cache")).unwrap() {
        fs::File::open(slot.unwrap().path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let server = scene.serve(HUB_ID);
    let answer = server.post(CHAT, question()).await["choices"].take();
    assert!(!server.logs().contains("packing"));
    let list = scene.succeeds("cache list").await;
    let rows: Vec<_> = list.lines().collect();
    assert_says(rows[1], &["model", "B  1970-01-01", "f32"]);
    assert_says(rows[2], &[HUB_ID, "B  20", "files, q8"]);

    let lock =
        fs::File::open(scene.cached("q8-").iter().find(|file| file.ends_with("lock")).unwrap()).unwrap();
    lock.lock().unwrap();
    assert_says(&scene.fails(&format!("cache remove {HUB_ID}")).await, &["being downloaded or packed"]);
    assert_eq!(scene.succeeds("cache list").await, list);
    lock.unlock().unwrap();
    let leftover = scene
        .cached("files--")
        .into_iter()
        .find(|file| file.ends_with("lock"))
        .unwrap()
        .with_file_name("partial");
    fs::create_dir(&leftover).and_then(|()| fs::write(leftover.join("half"), "a killed download")).unwrap();
    scene.succeeds(&format!("cache remove {}", HUB_ID.to_uppercase())).await;
    assert!(scene.cached("tests").iter().all(|file| file.ends_with("lock")));
    assert_eq!(scene.succeeds("cache list").await.lines().count(), 3);
    assert_eq!(server.post(CHAT, question()).await["choices"], answer);
    assert_eq!(scene.serve(HUB_ID).post(CHAT, question()).await["choices"], answer);
    assert_says(&scene.fails("cache remove ../model").await, &["cache list"]);
}

#[tokio::test]
async fn packing_to_a_folder_leaves_no_copy_and_uses_one_that_is_there() {
    let scene = Scene::new().await;
    let made = scene.pack("model").await;
    assert!(scene.cached("").is_empty() && files_under(&scene.path("out")).len() == 3);
    scene.succeeds("pull model").await;
    let again = scene.command("pack --model model --out out").output().await.unwrap();
    assert!(!String::from_utf8_lossy(&again.stderr).contains("packing"));
    assert!(scene.pack("model").await == made && scene.cached("weights.pack").len() == 1);
}

#[tokio::test]
async fn a_download_cannot_be_removed_while_it_is_packed_to_a_folder() {
    let scene = Scene::new().await;
    scene.succeeds(&format!("pull {HUB_ID}")).await;
    let mut command = scene.command(&format!("pack --model {HUB_ID} --precision q4 --out out"));
    let mut packer = command.stderr(std::process::Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(packer.stderr.take().unwrap()).lines();
    while !log.next_line().await.unwrap().unwrap().contains("packing") {}
    let pid = rustix::process::Pid::from_raw(packer.id().unwrap() as i32).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
    assert_says(&scene.fails(&format!("cache remove {HUB_ID}")).await, &["being downloaded or packed"]);
}
